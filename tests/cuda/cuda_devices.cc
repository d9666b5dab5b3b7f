#include "backend/cuda/cuda_device.h"
#include "ops/device_fixture.h"

namespace krait {

std::vector<std::string> test_devices() { return {"cuda", "cuda_small", "cuda_exact"}; }

std::unique_ptr<Device> make_test_device(const std::string& name, int /*threads*/) {
  return make_cuda_device({.exact = name == "cuda_exact", .least_shared_memory = name != "cuda"});
}

}  // namespace krait
