#pragma once

#include <cstddef>

#include "ops/recurrence.h"

namespace krait {

// Gated DeltaNet between its projections. With a vector decay and a sigmoid gate it is Kimi Delta Attention.
// For each head:
//   q, k, v = silu(convolution(input)), q and k scaled to unit length, q by key_dim^-1/2 more
//   alpha = exp(-exp(a_log) * softplus(a + dt_bias)),  beta = sigmoid(b)
//   S = S diag(alpha),  d = beta * (v - S k),  S = S + d k^T,  output = norm(S q) * gate(z)
struct GatedDeltaOp {
  RecurrenceShape shape;
  Rows input;  // [q | k | v]
  Rows a;      // [decays_width]
  Rows b;      // [value_heads]
  Rows z;      // [values_width]
  ConvolutionWeights convolution;
  const float* a_log = nullptr;    // [value_heads], or with a vector decay [key_heads]
  const float* dt_bias = nullptr;  // [decays_width]
  RmsNorm output_norm;             // over value_dim
  bool sigmoid_gate = false;       // or else silu
  Strided slots;                   // slot_bytes of each, laid out as the device likes
  Rows output;
};

}  // namespace krait
