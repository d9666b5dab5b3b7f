#pragma once

#include "backend/cuda/recurrence/recurrence.h"

namespace krait::cuda {

inline constexpr int kStepWarps = 4;
inline constexpr int kStepThreads = kStepWarps * kWarpSize;
inline constexpr int kTokensAtOnce = 4;  // that share a pass over the state

// A step block's shared memory, in floats from its start. L is the ring's length.
struct StepMemory {
  int strips = 0;      // in a block, one for each of the first warps
  int key_alphas = 0;  // [L][key_stride] with a vector decay; the keys are before them
  int queries = 0;     // [kTokensAtOnce][key_stride]
  int probes = 0;      // [probes][key_stride]
  int overlaps = 0;    // [probes][L + 1]
  int squares = 0;     // [kTokensAtOnce][kStepWarps]
  int warps = 0;
  int warp_floats = 0;
  // From a warp's start, where its strip is.
  int deltas = 0;     // [L][kPanelWidth]
  int projected = 0;  // [probes][kWarpSize]
  int alphas = 0;     // [L]
  int strengths = 0;  // [L]

  constexpr size_t bytes() const { return sizeof(float) * (warps + strips * warp_floats); }
};

// With as many strips as fit.
StepMemory step_memory(const Context& context, const Recurrence& op);

}  // namespace krait::cuda
