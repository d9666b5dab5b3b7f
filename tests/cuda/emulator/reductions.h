#pragma once

// What backend/cuda/hardware/reductions.h declares, on a CPU.
#include "cuda/emulator/hardware.h"

namespace krait::cuda {

inline uint32_t warp_largest(uint32_t value) {
  emulator::meet_warp(
      [](void* const* lanes) {
        uint32_t largest = 0;
        for (int i = 0; i < kWarpSize; ++i) largest = std::max(largest, *static_cast<uint32_t*>(lanes[i]));
        for (int i = 0; i < kWarpSize; ++i) *static_cast<uint32_t*>(lanes[i]) = largest;
      },
      &value);
  return value;
}

}  // namespace krait::cuda
