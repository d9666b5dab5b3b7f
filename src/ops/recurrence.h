#pragma once

#include <cstddef>

#include "ops/convolution.h"

namespace krait {

// A state is rewritten only at positions divisible by this. Until then a slot keeps each token's
// (key, delta, decay) in a ring, so that decoding mostly reads the state and prefill updates it in blocks.
inline constexpr int kRingLength = 8;

// What Mamba-2, Gated DeltaNet and Kimi Delta Attention have in common: a convolution, and then for each
// value head S' = S diag(alpha) + d k^T, with S of [value_dim][key_dim].
struct RecurrenceShape {
  int key_heads = 0;
  int value_heads = 0;  // a multiple of `key_heads`
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;               // of the convolution
  bool vector_decay = false;  // an alpha for each element of a key head, and not for each value head

  int group() const { return value_heads / key_heads; }  // value heads that share a key
  int keys_width() const { return key_heads * key_dim; }
  int values_width() const { return value_heads * value_dim; }
  int decays_width() const { return vector_decay ? keys_width() : value_heads; }
  // Over queries, keys and values.
  ConvolutionShape convolution() const { return {2 * keys_width() + values_width(), taps}; }

  // Floats in the parts of a slot, each a whole number of cache lines.
  size_t key_head_floats() const {
    return size_t{vector_decay ? 2U : 1U} * kRingLength * round_up(key_dim, kPanelWidth);
  }
  size_t value_head_floats() const {
    return static_cast<size_t>(key_dim + kRingLength) * round_up(value_dim, kPanelWidth) + kPanelWidth;
  }
  size_t slot_bytes() const {
    return convolution().window_bytes() +
           sizeof(float) * (key_heads * key_head_floats() + value_heads * value_head_floats());
  }
};

}  // namespace krait
