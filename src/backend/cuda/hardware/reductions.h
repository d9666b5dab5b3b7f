#pragma once

#include "backend/cuda/hardware/hardware.h"

#ifdef KRAIT_EMULATED
#include "cuda/emulator/reductions.h"
#else

namespace krait::cuda {

// Over the whole warp, in one instruction.
KRAIT_DEVICE uint32_t warp_largest(uint32_t value) { return __reduce_max_sync(~0U, value); }

}  // namespace krait::cuda

#endif
