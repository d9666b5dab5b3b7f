#pragma once

#include <cstddef>

#include "ops/rows.h"

namespace krait {

// A state is rewritten only at positions divisible by this. Until then a slot keeps each token's
// (key, delta, decay) in a ring, so that decoding mostly reads the state and prefill updates it in blocks.
inline constexpr int kRingLength = 8;
inline constexpr int kMaxConvolutionTaps = 16;

struct GatedDeltaShape {
  int key_heads = 0;
  int value_heads = 0;  // a multiple of `key_heads`
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;  // of the causal convolution

  int keys_offset() const { return key_heads * key_dim; }
  int values_offset() const { return 2 * keys_offset(); }
  int output_width() const { return value_heads * value_dim; }
  int channels() const { return values_offset() + output_width(); }
  int input_width() const { return channels() + output_width(); }

  // Floats in the parts of a slot, each a whole number of cache lines.
  size_t window_floats() const { return round_up(static_cast<size_t>(taps - 1) * channels(), kPanelWidth); }
  size_t key_head_floats() const { return static_cast<size_t>(kRingLength) * round_up(key_dim, kPanelWidth); }
  size_t value_head_floats() const {
    return static_cast<size_t>(key_dim + kRingLength) * round_up(value_dim, kPanelWidth) + kPanelWidth;
  }
  size_t slot_bytes() const {
    return sizeof(float) *
           (window_floats() + key_heads * key_head_floats() + value_heads * value_head_floats());
  }
};

// Gated DeltaNet between its projections. For each head, with S of [value_dim][key_dim]:
//   q, k, v = silu(causal convolution of the input), q and k scaled to unit length, q by key_dim^-1/2 more
//   alpha = exp(-exp(a_log) * softplus(a + dt_bias)),  beta = sigmoid(b)
//   d = beta * (v - alpha * S k),  S = alpha * S + d k^T,  output = norm(S q) * silu(z)
struct GatedDeltaOp {
  GatedDeltaShape shape;
  Rows input;                          // [q | k | v | z]
  Rows gates;                          // [b | a], value_heads each
  const float* convolution = nullptr;  // [taps][channels], oldest first
  const float* a_log = nullptr;        // [value_heads]
  const float* dt_bias = nullptr;      // [value_heads]
  RmsNorm output_norm;                 // over value_dim
  std::byte* slots = nullptr;          // [slot][slot_bytes], laid out as the device likes
  Rows output;
};

}  // namespace krait
