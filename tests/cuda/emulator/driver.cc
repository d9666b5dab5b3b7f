#include "backend/cuda/runtime/driver.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cuda/emulator/threads.h"

namespace krait {

// Few multiprocessors, so that small tests still give each of them several pieces of work.
Gpu open_gpu(int index) {
  if (index != 0) throw Error("there is no GPU {}; the driver offers 1", index);
  return {.name = "emulated GPU",
          .capability = 90,
          .multiprocessors = 3,
          .shared_bytes = 227 << 10,
          .total_bytes = size_t{1} << 28,
          .free_bytes = size_t{1} << 28};
}

namespace {

constexpr std::align_val_t kDeviceAlignment{256};

struct alignas(64) Parameters {
  std::byte bytes[4096];
};

std::optional<std::vector<std::function<void()>>> captured;

}  // namespace

void cuda::emulator::submit(std::function<void()> work) {
  captured ? captured->push_back(std::move(work)) : work();
}

namespace cuda::driver {

std::byte* allocate(size_t bytes) {
  if (bytes > open_gpu(0).total_bytes) throw Error("the emulated GPU is out of memory");
  return static_cast<std::byte*>(std::memset(operator new(bytes, kDeviceAlignment), 0, bytes));
}

void release(std::byte* memory) noexcept { operator delete(memory, kDeviceAlignment); }

void upload(const void* host, void* device, size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}

// For the tests of a faulty GPU. KRAIT_EMULATED_FAULT may name a file, whose word says what goes wrong now.
void download(const void* device, void* host, size_t bytes) {
  static const char* const fault_file = std::getenv("KRAIT_EMULATED_FAULT");
  std::string fault;
  if (fault_file != nullptr) std::ifstream(fault_file) >> fault;
  if (fault == "error") throw DeviceFailure("the GPU failed: a planted error");
  if (fault == "hang") std::this_thread::sleep_for(std::chrono::hours(1));
  upload(device, host, bytes);
  if (fault == "zeros") std::memset(host, 0, bytes);
}

void launch(const void* kernel, const LaunchShape& shape, std::span<const std::byte> arguments) {
  Parameters parameters;
  if (arguments.size() > sizeof parameters) emulator::fail("a kernel has too many bytes of arguments");
  std::ranges::copy(arguments, parameters.bytes);
  const auto entry = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel));
  emulator::submit([=] { emulator::run_grid(entry, shape, &parameters); });
}

std::function<void()> capture(const std::function<void()>& work) {
  captured.emplace();
  work();
  return [launches = *std::exchange(captured, std::nullopt)] {
    for (const auto& launch : launches) launch();
  };
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace cuda::driver
}  // namespace krait
