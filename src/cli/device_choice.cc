#include "cli/device_choice.h"

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <cstdlib>

#include "backend/cuda/cuda_device.h"
#include "base/machine.h"
#include "ops/reference/self_check.h"

namespace krait {
namespace {

bool are_gpus_hidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (visible[0] == '\0' || visible[0] == '-');
}

Accelerator open_accelerator(const DeviceFlags& flags) {
  const auto open = [flags](bool exact) {
    return make_cuda_device({.index = flags.gpu_index, .exact = exact, .graphs = flags.graphs});
  };
  if (flags.kind == DeviceFlags::Kind::kAuto) {
    const std::unique_ptr<Device> device = open(/*exact=*/false);
    const spdlog::stopwatch since_start;
    check_against_reference(*device);
    spdlog::info("the {} passed its self-check in {:.2f} s", device->description(), since_start);
  }
  const Gpu gpu = open_gpu(flags.gpu_index);
  return {gpu.name, fmt::format("cuda sm_{}", gpu.capability), gpu.free_bytes, open};
}

}  // namespace

std::optional<Accelerator> choose_gpu(const DeviceFlags& flags) {
  if (flags.kind == DeviceFlags::Kind::kCpu) return std::nullopt;
  const bool is_asked_for = flags.kind == DeviceFlags::Kind::kCuda;
  if (are_gpus_hidden()) {
    if (is_asked_for)
      spdlog::warn("--device cuda: CUDA_VISIBLE_DEVICES hides every GPU, so Krait runs on the CPU");
    return std::nullopt;
  }
  try {
    return open_accelerator(flags);
  } catch (const Error& error) {
    if (dynamic_cast<const NoGpu*>(&error) != nullptr && !has_nvidia_gpu()) {
      if (is_asked_for)
        spdlog::warn("--device cuda: this machine has no NVIDIA GPU, so Krait runs on the CPU");
    } else if (is_asked_for) {
      throw Error("--device cuda: {}. --device cpu runs without the GPU", error.what());
    } else {
      spdlog::warn("Krait runs on the CPU, because the GPU cannot be used: {}", error.what());
    }
    return std::nullopt;
  }
}

}  // namespace krait
