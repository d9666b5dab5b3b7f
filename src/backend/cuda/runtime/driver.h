#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/cuda/cuda_device.h"

struct CUstream_st;

namespace krait::cuda {

struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
};

struct LaunchShape {
  Grid grid;
  int threads = 0;
  int shared_bytes = 0;
};

// All that Krait asks of the CUDA runtime, in order on one stream. The tests' emulator implements it too.
// A failure throws an Error.
namespace driver {

CUstream_st* stream();

// Zeros, aligned to 256 bytes.
std::byte* allocate(size_t bytes);
void release(std::byte* memory) noexcept;

// `host` may be reused at once.
void upload(const void* host, void* device, size_t bytes);
// Waits for it, and so for all that came before.
void download(const void* device, void* host, size_t bytes);

// `kernel` is an instance of run_kernel.
void launch(const void* kernel, const LaunchShape& shape, std::span<const std::byte> arguments);

// Returns a function that does what `work` launches, as a graph. Nothing has run yet.
std::function<void()> capture(const std::function<void()>& work);

// The GPU's time for what `work` launches.
double seconds_of(const std::function<void()>& work);

}  // namespace driver
}  // namespace krait::cuda
