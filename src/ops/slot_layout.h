#pragma once

#include <algorithm>
#include <cstddef>

#include "base/rounding.h"
#include "ops/recurrence.h"

// Where the back ends keep the parts of a slot. The order within a key head's ring is each one's own.
namespace krait {

// One value head: its state as strips, [value_stride / kPanelWidth][key_dim][kPanelWidth], and then its ring.
// The record of position p is at p % ring_records.
struct HeadLayout {
  const RecurrenceShape& shape;
  std::byte* memory;

  template <class T>
  T* strip(int column) const {
    return reinterpret_cast<T*>(memory) + column * shape.key_dim;
  }
  float* deltas() const { return reinterpret_cast<float*>(memory + shape.state_bytes()); }
  float* alphas() const { return deltas() + shape.ring_records() * shape.value_stride(); }
  float* scales() const { return alphas() + shape.ring_records(); }  // one for each strip
  // The number of tokens that the state holds.
  int& folded() const { return *reinterpret_cast<int*>(scales() + shape.value_stride() / kPanelWidth); }

  void clear() const {
    std::fill_n(memory, shape.state_bytes() + shape.value_ring_bytes(), std::byte{});
    std::fill_n(scales(), shape.value_stride() / kPanelWidth, 1.0F);
  }
};

// One layer's part of a slot: the convolution's window, and then for each key head its ring and its value
// heads.
struct SlotLayout {
  const RecurrenceShape& shape;
  std::byte* memory;
  size_t state_bytes = shape.state_bytes();

  float* window() const { return reinterpret_cast<float*>(memory); }

  // The keys, and any vector alphas, of the block that starts at a position.
  float* keys(int key_head, int block) const {
    return reinterpret_cast<float*>(start_of(key_head)) +
           block % shape.ring_records() * (shape.vector_decay ? 2 : 1) * shape.key_stride();
  }
  void clear_keys(int key_head) const {
    std::fill_n(start_of(key_head), shape.key_ring_bytes(), std::byte{});
  }

  HeadLayout head(int index) const {
    return {shape,
            start_of(index / shape.group()) + shape.key_ring_bytes() + index % shape.group() * head_bytes()};
  }

  NoiseSite noise_site(uint32_t head_index, uint32_t position) const {
    return {static_cast<uint32_t>(shape.layer), head_index, position, shape.format.philox_rounds};
  }

 private:
  size_t head_bytes() const { return state_bytes + shape.value_ring_bytes(); }
  std::byte* start_of(int key_head) const {
    return memory + shape.convolution().window_bytes() +
           key_head * (shape.key_ring_bytes() + shape.group() * head_bytes());
  }
};

}  // namespace krait
