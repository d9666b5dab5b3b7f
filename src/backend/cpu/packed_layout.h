#pragma once

#include <hwy/base.h>

#include <cstdint>

#include "ops/linear.h"

namespace krait::cpu {

// A packed matrix is a list of panels, each of kPanelWidth rows, with zeros past the last row and input.
// Within a panel the rows vary fastest, so that a vector's lanes are different outputs and no sum ever
// crosses lanes. A gated matrix has its gate panels first; a refined one its first int4 matrix.
//
// A panel of plain weights is [inputs][kPanelWidth]. The other kinds are lists of the types below.

// Two consecutive inputs of one row, as a bfloat16 dot product takes them: [inputs / 2][kPanelWidth].
struct BF16Pair {
  hwy::bfloat16_t values[2];
};

inline constexpr int kQuad = 4;  // consecutive inputs in a 32-bit lane, as an int8 dot product takes them
inline constexpr int kQuadsPerGroup = kGroupSize / kQuad;

// One group of every row in a panel. weight = scale * code.
struct Int8Block {
  static constexpr int kLeast = -127;
  static constexpr int kMost = 127;

  int8_t codes[kQuadsPerGroup][kPanelWidth][kQuad];
  hwy::float16_t scales[kPanelWidth];

  int code(int row, int input) const { return codes[input / kQuad][row][input % kQuad]; }
};

// Likewise. A nibble holds code + 8: the low ones an even quad, the high ones the next.
struct Int4Block {
  static constexpr int kLeast = -8;
  static constexpr int kMost = 7;

  uint8_t codes[kQuadsPerGroup / 2][kPanelWidth][kQuad];
  hwy::float16_t scales[kPanelWidth];

  int code(int row, int input) const {
    const int quad = input / kQuad;
    return ((codes[quad / 2][row][input % kQuad] >> (quad % 2 * 4)) & 15) + kLeast;
  }
};

struct PanelLayout {
  explicit PanelLayout(const MatrixShape& shape)
      : groups(ceil_div(shape.inputs, kGroupSize)),
        output_panels(ceil_div(shape.outputs, kPanelWidth)),
        panels(output_panels * (shape.gated ? 2 : 1)),
        panel_bytes(shape.streamed_bytes() / panels) {}

  int groups;  // in a row
  int output_panels;
  int panels;  // those of a refined matrix's second half follow, from this index on
  size_t panel_bytes;
};

}  // namespace krait::cpu
