#include "backend/cpu/cpu_device.h"
#include "ops/device_fixture.h"

namespace krait {

std::vector<std::string> test_devices() { return cpu_instruction_sets(); }

std::unique_ptr<Device> make_test_device(const std::string& name, int threads) {
  use_cpu_instruction_set(name);
  auto device = make_cpu_device(threads);
  EXPECT_TRUE(device->description().ends_with(name));
  return device;
}

}  // namespace krait
