#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/linear.h"

namespace krait::cuda {

enum class Code : uint8_t { kF32, kF16, kBF16, kFP8, kInt8, kInt4 };

constexpr int bits_of(Code code) {
  if (code == Code::kF32) return 32;
  if (code == Code::kF16 || code == Code::kBF16) return 16;
  return code == Code::kInt4 ? 4 : 8;
}

// Tensor cores take tiles of this many rows of weights.
inline constexpr int kTileRows = 16;

// Four lanes share a step along a row, each with this many consecutive codes.
constexpr int codes_per_lane(Code code) { return bits_of(code) >= 16 ? 8 : 128 / bits_of(code); }
constexpr int step_inputs(Code code) { return 4 * codes_per_lane(code); }

// Where the parts of a packed matrix are. It fills exactly MatrixShape::packed_bytes():
//   codes     [rows][padded_inputs], row-major as cuBLASLt wants them; the padding stands for zeros
//   factors   [rows / kTileRows][spans][kTileRows], float16 or float32
//   offsets   likewise, float32
//   order     [inputs], or else the second matrix of a refined one
// A gated matrix has each gate just before its value. An int8 code is stored plus 128, and an int4 code plus
// 8, with code i of a word in nibble nibble_of(i).
struct Layout {
  Code code = Code::kF32;
  bool half_factors = false;
  int inputs = 0;
  int padded_inputs = 0;
  int rows = 0;  // whole panels
  int row_bytes = 0;
  int spans = 0;
  uint32_t span_inverse = 0;  // 2^31 over the groups of a span, rounded up
  // In bytes from the codes, or 0 for a part that is absent.
  size_t factors_at = 0;
  size_t offsets_at = 0;
  size_t order_at = 0;
  size_t second_at = 0;

  bool operator==(const Layout&) const = default;

  constexpr size_t code_bytes() const { return static_cast<size_t>(rows) * row_bytes; }
  constexpr int span_of(int input) const {
    return static_cast<int>(static_cast<uint32_t>(input) / kGroupSize * uint64_t{span_inverse} >> 31);
  }
  constexpr size_t scale_index(int row, int span) const {
    return (static_cast<size_t>(row / kTileRows) * spans + span) * kTileRows + row % kTileRows;
  }
};

// So that one mask takes two neighbouring codes to the two halves of a word.
constexpr int nibble_of(int code_index) { return code_index / 2 + code_index % 2 * 4; }

Layout layout_of(const MatrixShape& shape);

}  // namespace krait::cuda
