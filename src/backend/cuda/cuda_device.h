#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "ops/device.h"
#include "ops/device_failure.h"

namespace krait {

struct Gpu {
  std::string name;
  int capability = 0;  // 90 for 9.0
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may have
  size_t total_bytes = 0;
  size_t free_bytes = 0;  // when it was opened
};

struct CudaOptions {
  int index = 0;
  // All arithmetic is float32, and a row's bits depend on its own sequence alone. Otherwise tensor cores get
  // 16-bit operands, and the size of a step chooses between kernels that round differently.
  bool exact = false;
  bool graphs = true;
  bool least_shared_memory = false;  // as on sm_86, sm_89 and sm_120, for testing their paths on another GPU
};

// The driver shows no GPU, or cannot be asked.
class NoGpu : public Error {
 public:
  using Error::Error;
};

// Throws an Error that says why, if the GPU cannot be used. A process uses one GPU.
Gpu open_gpu(int index);

std::unique_ptr<Device> make_cuda_device(const CudaOptions& options);

}  // namespace krait
