#pragma once

#include <cstddef>
#include <limits>

#include "ops/recurrence.h"

namespace krait {

struct StepLimits {
  float least = 0;
  float most = std::numeric_limits<float>::infinity();
};

// norm(y * silu(z)), or norm(y) * silu(z).
struct GatedNormStyle {
  int groups = 1;  // equal parts of a row, each normalized alone
  bool before_gate = false;
};

// Mamba-2 between its projections. Its groups are the shape's key heads, B their keys and C their queries.
// For each head:
//   x, B, C = silu(convolution(input)),  step = softplus(dt + dt_bias), kept within its limits
//   S = exp(-exp(a_log) * step) * S + step * x B^T,  y = S C + skip * x
// The output is the gated norm of all the heads' y.
struct Mamba2Op {
  RecurrenceShape shape;  // with a scalar decay
  Rows input;             // [x | B | C]
  Rows dt;                // [value_heads]
  Rows z;                 // [values_width]
  ConvolutionWeights convolution;
  const float* a_log = nullptr;    // [value_heads]
  const float* dt_bias = nullptr;  // [value_heads]
  const float* skip = nullptr;     // [value_heads], the checkpoint's D
  StepLimits step_limits;
  RmsNorm output_norm;  // [values_width]
  GatedNormStyle norm_style;
  Strided slots;  // slot_bytes of each, laid out as the device likes
  Rows output;
};

}  // namespace krait
