#include "base/machine.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace krait {
namespace {

class Machine : public testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = testing::TempDir() + "krait-machine-" + std::to_string(getpid());
};

TEST_F(Machine, HasNoLimitOutsideAContainer) {
  write("proc/self/cgroup", "0::/\n");
  EXPECT_EQ(available_memory(root_), 8000 * 1024);
  EXPECT_EQ(processor_quota(root_), std::nullopt);
}

TEST_F(Machine, TakesTheTightestLimitOfAnyAncestor) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/memory.max", "5000\n");
  write("sys/fs/cgroup/pod/memory.stat", "file 4000\nanon 1000\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(available_memory(root_), 4000);
  EXPECT_EQ(processor_quota(root_), 2.5);
}

TEST_F(Machine, SeesAnNvidiaGpuThatHasNoDriver) {
  const auto plug_in = [&](const std::string& address, const char* vendor, const char* kind) {
    write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    write("sys/bus/pci/devices/" + address + "/class", kind);
  };
  EXPECT_FALSE(has_nvidia_gpu(root_));
  plug_in("0000:00:02.0", "0x8086\n", "0x030000\n");
  plug_in("0000:05:00.0", "0x10de\n", "0x068000\n");
  EXPECT_FALSE(has_nvidia_gpu(root_));
  plug_in("0000:18:00.0", "0x10de\n", "0x030200\n");
  EXPECT_TRUE(has_nvidia_gpu(root_));
}

TEST_F(Machine, ReadsVersionOneGroups) {
  write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(available_memory(root_), 7000);
  EXPECT_EQ(processor_quota(root_), 3.0);
}

}  // namespace
}  // namespace krait
