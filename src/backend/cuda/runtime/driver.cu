#include <cuda_runtime.h>

#include <memory>
#include <unordered_set>

#include "backend/cuda/runtime/driver.h"
#include "base/error.h"
#include "base/units.h"

namespace krait {
namespace {

constexpr int kLeastCapability = 80;
constexpr int kSharedBytesByDefault = 48 << 10;

struct OpenGpu {
  int index = 0;
  Gpu gpu;
  cudaStream_t stream = nullptr;
  std::unordered_set<const void*> enlarged;  // kernels that may have all the shared memory
};

OpenGpu opened;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceFailure("the GPU failed: {}", cudaGetErrorString(status));
}

__global__ void do_nothing() {}

void check_driver() {
  int version = 0;
  check(cudaDriverGetVersion(&version));
  if (version == 0) throw NoGpu("no NVIDIA driver is installed");
  // Within a major version, machine code runs on older drivers too.
  if (version / 1000 < CUDART_VERSION / 1000) {
    throw Error(
        "the NVIDIA driver supports CUDA {}.{}, and this build needs {}.0; update the driver, or build with "
        "the driver's version of nvcc",
        version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
  }
}

}  // namespace

Gpu open_gpu(int index) {
  check_driver();
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    throw NoGpu("the NVIDIA driver offers no GPU: {}", cudaGetErrorString(status));
  if (index < 0 || index >= count) throw Error("there is no GPU {}; the driver offers {}", index, count);

  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  Gpu gpu{.name = properties.name,
          .capability = properties.major * 10 + properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin)};
  if (gpu.capability < kLeastCapability) {
    throw Error("the {} has compute capability {}.{}, and Krait needs 8.0 or more", gpu.name,
                properties.major, properties.minor);
  }
  if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess)
    throw Error("the {} cannot be opened: {}", gpu.name, cudaGetErrorString(status));
  if (cudaFuncAttributes unused{}; cudaFuncGetAttributes(&unused, do_nothing) != cudaSuccess) {
    throw Error("this build has no code for the {}; build with -DKRAIT_CUDA_ARCHITECTURES={}", gpu.name,
                gpu.capability);
  }
  check(cudaMemGetInfo(&gpu.free_bytes, &gpu.total_bytes));
  if (opened.stream == nullptr) check(cudaStreamCreateWithFlags(&opened.stream, cudaStreamNonBlocking));
  opened.index = index;
  return opened.gpu = gpu;
}

namespace cuda::driver {

cudaStream_t stream() {
  // Each thread has a current GPU of its own.
  thread_local const cudaError_t chosen = cudaSetDevice(opened.index);
  check(chosen);
  return opened.stream;
}

// From the stream's pool, which unlike cudaMalloc does not round each expert's weights up to 2 MB.
std::byte* allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMallocAsync(&memory, bytes, stream());
  if (status == cudaErrorMemoryAllocation) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    throw Error(
        "the {} is out of memory: {} more is needed, and {} of its {} is free; lower "
        "--mem-fraction-static",
        opened.gpu.name, format_bytes(bytes), format_bytes(free_bytes), format_bytes(total_bytes));
  }
  check(status);
  check(cudaMemsetAsync(memory, 0, bytes, stream()));
  return static_cast<std::byte*>(memory);
}

void release(std::byte* memory) noexcept { cudaFreeAsync(memory, opened.stream); }

// The runtime has copied pageable memory aside by the time it returns.
void upload(const void* host, void* device, size_t bytes) {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream()));
}

void download(const void* device, void* host, size_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream()));
  check(cudaStreamSynchronize(stream()));
}

void launch(const void* kernel, const LaunchShape& shape, std::span<const std::byte> arguments) {
  // From Hopper on, a kernel is set up while the one before it runs, and waits for that itself.
  cudaLaunchAttribute early_start{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = dim3(shape.grid.x, shape.grid.y, shape.grid.z),
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = stream(),
                                  .attrs = &early_start,
                                  .numAttrs = opened.gpu.capability >= 90 ? 1U : 0U};
  if (shape.shared_bytes > kSharedBytesByDefault && opened.enlarged.insert(kernel).second)
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, opened.gpu.shared_bytes));
  void* pointers[] = {const_cast<std::byte*>(arguments.data())};
  check(cudaLaunchKernelExC(&config, kernel, pointers));
}

std::function<void()> capture(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed));
  try {
    work();
  } catch (...) {
    cudaStreamEndCapture(stream(), &graph);
    throw;
  }
  check(cudaStreamEndCapture(stream(), &graph));
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned(graph, cudaGraphDestroy);
  cudaGraphExec_t ready = nullptr;
  check(cudaGraphInstantiate(&ready, graph));
  return [shared = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(shared.get(), stream()));
  };
}

double seconds_of(const std::function<void()>& work) {
  const auto record = [] {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owned(event, cudaEventDestroy);
    check(cudaEventRecord(event, stream()));
    return owned;
  };
  const auto start = record();
  work();
  const auto end = record();
  float milliseconds = 0;
  check(cudaEventSynchronize(end.get()));
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
  return milliseconds / 1e3;
}

}  // namespace cuda::driver
}  // namespace krait
