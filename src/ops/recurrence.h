#pragma once

#include <algorithm>
#include <cstddef>

#include "base/precision.h"
#include "ops/convolution.h"

namespace krait {

// What Mamba-2, Gated DeltaNet and Kimi Delta Attention have in common: a convolution, and then for each
// value head S' = S diag(alpha) + d k^T, with S of [value_dim][key_dim].
//
// S is rewritten only at positions divisible by the ring's length, and never for a token that may be taken
// back. Until then a slot keeps each token's (key, delta, decay) in a ring. So decoding mostly reads the
// state, prefill updates it in blocks, and going back to an earlier position needs no work at all.
struct RecurrenceShape {
  int key_heads = 0;
  int value_heads = 0;  // a multiple of `key_heads`
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;               // of the convolution
  bool vector_decay = false;  // an alpha for each element of a key head, and not for each value head
  StateFormat format;
  int layer = 0;  // among the recurrent ones; it keys the rounding noise

  constexpr int group() const { return value_heads / key_heads; }  // value heads that share a key
  constexpr int keys_width() const { return key_heads * key_dim; }
  constexpr int values_width() const { return value_heads * value_dim; }
  constexpr int decays_width() const { return vector_decay ? keys_width() : value_heads; }
  // Over queries, keys and values.
  constexpr ConvolutionShape convolution() const {
    return {2 * keys_width() + values_width(), taps, format.rollback};
  }

  constexpr int key_stride() const { return round_up(key_dim, kPanelWidth); }
  constexpr int value_stride() const { return round_up(value_dim, kPanelWidth); }
  constexpr int ring_records() const {
    return round_up(format.ring_length + std::max(format.rollback - 1, 0), format.ring_length);
  }

  // The parts of a slot, each a whole number of cache lines.
  constexpr size_t key_ring_bytes() const {
    return sizeof(float) * (vector_decay ? 2 : 1) * ring_records() * key_stride();
  }
  constexpr size_t state_bytes() const { return size_of(format.type) * key_dim * value_stride(); }
  // Deltas and alphas, a scale for each strip of the state, and the position that the state has reached.
  constexpr size_t value_ring_bytes() const {
    return sizeof(float) *
           round_up(ring_records() * (value_stride() + 1) + value_stride() / kPanelWidth + 1, 16);
  }
  constexpr size_t slot_bytes() const { return bytes_with(state_bytes()); }

  // A slot whose states are int8, with a scale for each element of a key.
  constexpr size_t int8_state_bytes() const {
    return round_up(key_dim * value_stride(), 64) + sizeof(float) * key_stride();
  }
  constexpr size_t int8_slot_bytes() const { return bytes_with(int8_state_bytes()); }

 private:
  constexpr size_t bytes_with(size_t each_state) const {
    return convolution().window_bytes() + key_heads * key_ring_bytes() +
           value_heads * (each_state + value_ring_bytes());
  }
};

// Converts one layer's part of a slot to its int8 form, or back. Only the states lose anything.
struct Int8SlotOp {
  RecurrenceShape shape;
  std::byte* slot = nullptr;
  std::byte* int8_slot = nullptr;
  bool to_int8 = false;
};

}  // namespace krait
