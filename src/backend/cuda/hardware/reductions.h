#pragma once

#include "backend/cuda/hardware/hardware.h"

#ifdef KRAIT_EMULATED
#include "cuda/emulator/reductions.h"
#else

namespace krait::cuda {

// Over the whole warp, in one instruction.
KRAIT_DEVICE uint32_t warp_largest(uint32_t value) { return __reduce_max_sync(~0U, value); }

// Adds to 16 aligned bytes of global memory that no other thread touches. From Hopper on, the thread does not
// wait for what they held.
KRAIT_DEVICE void add_to(float* target, const Float4& values) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(target), "f"(values[0]), "f"(values[1]),
               "f"(values[2]), "f"(values[3])
               : "memory");
#else
  Float4 sums = *reinterpret_cast<Float4*>(target);
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += values[i];
  *reinterpret_cast<Float4*>(target) = sums;
#endif
}

}  // namespace krait::cuda

#endif
