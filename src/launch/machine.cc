#include "launch/machine.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <glob.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "launch/source_text.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// Asks the driver's management library, which starts no CUDA context. Its functions return 0 on success.
std::optional<Target> nvidia_gpu() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (library == nullptr) return std::nullopt;
  const auto call = [&]<class... Args>(const char* name, Args... args) {
    auto* function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
    return function != nullptr && function(args...) == 0;
  };
  void* device = nullptr;
  MajorMinor capability;
  if (!call("nvmlInit_v2") || !call("nvmlDeviceGetHandleByIndex_v2", 0U, &device) ||
      !call("nvmlDeviceGetCudaComputeCapability", device, &capability.major, &capability.minor)) {
    return std::nullopt;
  }
  struct {
    uint64_t total, free, used;
  } memory{};
  call("nvmlDeviceGetMemoryInfo", device, &memory);  // fails where the GPU shares the host's memory
  return Target{fmt::format("sm{}{}", capability.major, capability.minor), Platform::kCuda, capability,
                static_cast<int>(memory.total >> 30)};
}

std::vector<std::string_view> path_list(const char* variable) {
  const char* value = std::getenv(variable);
  return split(value == nullptr ? "" : value, ':');
}

std::optional<std::string> first_match(const std::string& pattern) {
  glob_t matches{};
  std::optional<std::string> first;
  if (glob(pattern.c_str(), GLOB_BRACE, nullptr, &matches) == 0) first = matches.gl_pathv[0];
  globfree(&matches);
  return first;
}

std::optional<std::string> find_torch_version_file() {
  std::vector<std::string> folders;
  for (const std::string_view folder : path_list("PYTHONPATH")) folders.emplace_back(folder);
  const auto add_prefixes = [&](const char* variable, std::string_view suffix) {
    for (const std::string_view prefix : path_list(variable)) {
      folders.push_back(fmt::format("{}{}/lib/python3*/{{site,dist}}-packages", prefix, suffix));
    }
  };
  add_prefixes("VIRTUAL_ENV", "");
  add_prefixes("CONDA_PREFIX", "");
  add_prefixes("PATH", "/..");
  add_prefixes("HOME", "/.local");
  for (const std::string& folder : folders) {
    if (std::optional<std::string> file = first_match(folder + "/torch/version.py")) return file;
  }
  return std::nullopt;
}

}  // namespace

Target this_machine() {
  if (std::optional<Target> gpu = nvidia_gpu()) return *gpu;
  std::error_code ignored;
  if (std::filesystem::exists("/dev/kfd", ignored)) return {"rocm", Platform::kRocm};
  Target cpu = parse_target("cpu");
  std::ifstream processors("/proc/cpuinfo");
  std::string line;
  while (std::getline(processors, line) && !line.starts_with("flags")) {
  }
  cpu.has_amx = lists(line, "amx_tile");
  return cpu;
}

std::optional<CudaBuild> installed_torch_cuda() {
  const std::optional<std::string> file = find_torch_version_file();
  if (!file) return std::nullopt;
  const std::string text = read_source_text(*file);
  for (const std::string_view line : split(text, '\n')) {
    // cuda: Optional[str] = '12.8', or None in a build without CUDA
    const size_t quote = line.find_first_of("'\"");
    if (!line.starts_with("cuda") || quote == std::string_view::npos) continue;
    const std::string_view version = line.substr(quote + 1, line.find(line[quote], quote + 1) - quote - 1);
    return CudaBuild{parse_cuda_version(version), std::filesystem::path(*file).lexically_normal().string()};
  }
  return std::nullopt;
}

}  // namespace krait::launch
