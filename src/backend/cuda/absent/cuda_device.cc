#include "backend/cuda/cuda_device.h"

namespace krait {

Gpu open_gpu(int /*index*/) {
  throw NoGpu("this build has no CUDA back end; put nvcc 12.4 or later on the PATH and build again");
}

std::unique_ptr<Device> make_cuda_device(const CudaOptions& options) {
  open_gpu(options.index);
  return nullptr;
}

}  // namespace krait
