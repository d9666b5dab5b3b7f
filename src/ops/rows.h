#pragma once

#include <cstddef>

#include "base/arithmetic.h"

namespace krait {

// Kernels work on strips of this many columns, and buffers are padded to it.
inline constexpr int kPanelWidth = 32;

// A view of float32 activations in device memory, [count][width]. Rows are padded to row_stride(width),
// and any operation may overwrite the padding of its output.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  size_t pitch = 0;  // floats from one row to the next; 0 for row_stride(width)

  // Whole panels, and a cache line more so that neighbouring rows fall into different cache sets.
  static constexpr size_t row_stride(int width) { return round_up(width, kPanelWidth) + 16; }

  constexpr size_t stride() const { return pitch != 0 ? pitch : row_stride(width); }
  constexpr float* row(int index) const { return data + index * stride(); }

  // As an output, a range of columns must start on a panel and own the rest of its last one.
  constexpr Rows columns(int first, int columns) const { return {data + first, count, columns, stride()}; }
  constexpr Rows slice(int first, int rows) const { return {row(first), rows, width, pitch}; }
};

// x * weight / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
  const float* weight = nullptr;  // null: x is left as it is
  float epsilon = 0;
};

}  // namespace krait
