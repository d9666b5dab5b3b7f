#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/packed_layout.h"

namespace krait::cpu {

inline constexpr int kBlockRows = 96;  // input rows that stay in L2 while the weights pass
inline constexpr int kStreams = 2;  // panels side by side, which are read from memory faster than one or four

// Input rows that are multiplied together, stored [group][row] so that they make one stream.
struct InputTile {
  const std::byte* groups = nullptr;
  int rows = 0;
};

// The products with one format of weights, for one instruction set. A sum runs in the order of the inputs in
// both, so a row's result does not depend on which is used.
struct ProductKernel {
  int tile_rows = 0;       // at most
  size_t group_bytes = 0;  // of one input row

  // Stores `groups` groups of one row, each `stride` bytes after the one before.
  void (*store_row)(const float* values, int groups, std::byte* first, size_t stride) = nullptr;
  // For the first row of a tile and up to kStreams panels, sums[panel][kPanelWidth].
  void (*multiply_row)(const PanelLayout& layout, std::span<const std::byte* const> panels, InputTile tile,
                       float* sums) = nullptr;
  // For up to kBlockRows rows, sums[row][kPanelWidth]. Meanwhile it fetches what follows the panel.
  void (*multiply_tiles)(const PanelLayout& layout, const std::byte* panel, std::span<const InputTile> tiles,
                         float* sums) = nullptr;
};

// Each is null for the other's formats.
const ProductKernel* float_kernel(WeightFormat format);
const ProductKernel* integer_kernel(const MatrixShape& shape);

}  // namespace krait::cpu
