#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <vector>

namespace krait {
namespace {

namespace fs = std::filesystem;

// Nothing for a missing file, and for "max" and -1, the two ways to say that there is no limit.
std::optional<uint64_t> read_number(const fs::path& file, int index = 0) {
  std::ifstream stream(file);
  int64_t value = -1;
  for (int i = 0; i <= index; ++i) stream >> value;
  return stream && value >= 0 ? std::optional<uint64_t>(value) : std::nullopt;
}

std::optional<uint64_t> read_field(const fs::path& file, std::string_view name) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    std::string key;
    uint64_t value = 0;
    if (std::istringstream(line) >> key >> value && key == name) return value;
  }
  return std::nullopt;
}

// The folders of this process's control groups and of their ancestors, in versions 1 and 2 alike.
std::vector<fs::path> control_groups(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(stream, id, ':') &&
                                           std::getline(stream, controllers, ':') &&
                                           std::getline(stream, group);) {
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

uint64_t available_memory(const fs::path& root) {
  uint64_t available = read_field(root / "proc/meminfo", "MemAvailable:").value_or(UINT64_MAX >> 10) << 10;
  const auto apply = [&](std::optional<uint64_t> limit, std::optional<uint64_t> used) {
    if (limit) available = std::min(available, *limit - std::min(*limit, used.value_or(0)));
  };
  // Cached files count as used in a control group but give way, so only anonymous memory is taken off.
  for (const fs::path& group : control_groups(root)) {
    apply(read_number(group / "memory.max"), read_field(group / "memory.stat", "anon"));
    apply(read_number(group / "memory.limit_in_bytes"), read_field(group / "memory.stat", "total_rss"));
  }
  for (const auto& [resource, field] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    apply(limit.rlim_cur, read_field(root / "proc/self/status", field).value_or(0) << 10);
  }
  return available;
}

int physical_cores(const fs::path& root) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::set<uint64_t> cores;  // each by its first hardware thread
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
    cores.insert(read_number(folder / "topology/thread_siblings_list").value_or(cpu));
  }
  return static_cast<int>(cores.size());
}

std::optional<double> processor_quota(const fs::path& root) {
  std::optional<double> least;
  const auto apply = [&](std::optional<uint64_t> time, std::optional<uint64_t> period) {
    if (!time || !period) return;
    const double quota = static_cast<double>(*time) / static_cast<double>(*period);
    least = std::min(quota, least.value_or(quota));
  };
  for (const fs::path& group : control_groups(root)) {
    apply(read_number(group / "cpu.max"), read_number(group / "cpu.max", 1));
    apply(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return least;
}

bool has_nvidia_gpu(const fs::path& root) {
  const auto first_word = [](const fs::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  std::error_code ignored;
  for (const fs::path& device : fs::directory_iterator(root / "sys/bus/pci/devices", ignored)) {
    // The class of display controllers, which leaves out NVIDIA's switches and audio.
    if (first_word(device / "vendor") == "0x10de" && first_word(device / "class").starts_with("0x03"))
      return true;
  }
  return fs::exists(root / "dev/nvidiactl", ignored);
}

uint64_t peak_resident_memory() { return read_field("/proc/self/status", "VmHWM:").value_or(0) << 10; }

}  // namespace krait
