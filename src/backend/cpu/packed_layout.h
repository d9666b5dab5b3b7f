#pragma once

#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ops/linear.h"
#include "ops/quantization.h"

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
  static constexpr int kLeast = kInt8Range.least;
  static constexpr int kMost = kInt8Range.most;

  int8_t codes[kQuadsPerGroup][kPanelWidth][kQuad];
  hwy::float16_t scales[kPanelWidth];
};

// Likewise, without the scales. A nibble holds code + 8: the low ones an even quad, the high ones the next.
struct Int4Codes {
  static constexpr int kLeast = kInt4Range.least;
  static constexpr int kMost = kInt4Range.most;

  uint8_t codes[kQuadsPerGroup / 2][kPanelWidth][kQuad];

  int code(int row, int input) const {
    const int quad = input / kQuad;
    return ((codes[quad / 2][row][input % kQuad] >> (quad % 2 * 4)) & 15) + kLeast;
  }
};

struct Int4Block : Int4Codes {
  hwy::float16_t scales[kPanelWidth];
};

struct FP8Codes {
  uint8_t codes[kGroupSize][kPanelWidth];

  float code(int row, int input) const { return e4m3_to_float(codes[input][row]); }
};

// A group of kBlocks is like an Int4Block: its codes, and then its factors and offsets, each [part][row].
// Nested scales are bytes, and each span starts with float16 factors and offsets. An Int8Block holds Q8_0.
//
// Codes of 2 to 6 bits are cut into one or two fields. Each 32-bit word of a row holds that field of as many
// quads as fit a byte, the first in the lowest bits; words are [word][kPanelWidth].
struct CodeField {
  int width;
  int first_word;
  int place;  // in the code

  constexpr int word(int quad) const { return first_word + quad * width / 8; }
  constexpr int shift(int quad) const { return quad * width % 8; }
};

constexpr CodeField low_field(int bits) { return {static_cast<int>(std::bit_floor(unsigned(bits))), 0, 0}; }
constexpr CodeField high_field(int bits) {
  const int low = low_field(bits).width;
  return {bits - low, low, low};
}

inline constexpr int kWordBytes = kPanelWidth * kQuad;  // of all rows

// A panel of a scaled format is a list of spans: this header, and then the span's Int4Codes or FP8Codes.
// The order of a reordered matrix's inputs follows its last panel.
struct SpanHeader {
  float factors[kPanelWidth];
  float offsets[kPanelWidth];  // left out unless the matrix has offsets
};

// The GGUF type whose packed form the matrix has, if any.
inline const BlockType* block_type_of(const MatrixShape& shape) {
  constexpr const BlockType* kInt8Type = find_block_type(BlockType::kQ8_0);
  constexpr const BlockType* kInt4Type = find_block_type(BlockType::kQ4_0);
  if (shape.format == WeightFormat::kInt8) return kInt8Type;
  return shape.format == WeightFormat::kInt4 || shape.format == WeightFormat::kInt4Refined ? kInt4Type
                                                                                           : shape.blocks;
}

// Bytes from the start of a panel of blocks to a group, to its scales and to those of its span.
struct GroupPlace {
  constexpr GroupPlace(const BlockCoding& coding, size_t group, size_t span_groups = kSpanGroups)
      : span(group / span_groups * (span_groups * coding.group_bytes() + coding.span_scale_bytes()) *
             kPanelWidth),
        codes((group * coding.group_bytes() + (group / span_groups + 1) * coding.span_scale_bytes()) *
              kPanelWidth),
        scales(codes + coding.bits * kWordBytes) {}

  size_t span;
  size_t codes;
  size_t scales;
};

struct PanelLayout {
  explicit PanelLayout(const MatrixShape& shape)
      : groups(ceil_div(shape.inputs, kGroupSize)),
        output_panels(ceil_div(shape.outputs, kPanelWidth)),
        panels(output_panels * (shape.gated ? 2 : 1)),
        panel_bytes(shape.streamed_bytes() / panels),
        span_groups(shape.scaling.span / kGroupSize),
        header_bytes(shape.scaling.scale_bytes() * kPanelWidth),
        blocks(block_type_of(shape)) {}

  bool has_offsets() const { return header_bytes == sizeof(SpanHeader); }

  // Bytes from the start of a scaled panel to a group's codes, and to its span's header.
  template <class Codes>
  size_t codes_at(int group) const {
    return (group / span_groups + 1) * header_bytes + group * sizeof(Codes);
  }
  template <class Codes>
  size_t header_at(int group) const {
    return codes_at<Codes>(group - group % span_groups) - header_bytes;
  }

  int groups;  // in a row
  int output_panels;
  int panels;  // those of a refined matrix's second half follow, from this index on
  size_t panel_bytes;
  int span_groups;
  size_t header_bytes;
  const BlockType* blocks;
};

// Calls body(source, its first row, rows before it, rows) for each source that has some of the `count`
// stacked rows from `first` on.
template <class Body>
void for_row_runs(std::span<const RowSource> sources, int first, int count, const Body& body) {
  int done = 0;
  for (const RowSource& source : sources) {
    const int taken = std::clamp(source.rows - first, 0, count - done);
    if (taken > 0) body(source, first, done, taken);
    done += taken;
    first = std::max(first - source.rows, 0);
  }
}

// The input that each code of a row goes with, or null if they are in order.
inline const int32_t* input_order(const Matrix& matrix) {
  if (!matrix.shape.scaling.reordered) return nullptr;
  return reinterpret_cast<const int32_t*>(matrix.data + matrix.shape.streamed_bytes());
}

}  // namespace krait::cpu
