#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/block_types.h"
#include "base/dtype.h"
#include "ops/rows.h"

namespace krait {

enum class WeightFormat : uint8_t {
  kF32,
  kF16,
  kBF16,
  kBF16Dot,  // bfloat16, and a device may round the input to bfloat16 too
  kInt8,     // a float16 scale per group; a device may quantize the input to int8 in the same groups
  kInt4,
  // For a head: int4, and a second int4 matrix that holds the error of the first. A device need only
  // apply the second to the largest outputs, so a pass reads half the bytes and the likely tokens still
  // get 8-bit logits.
  kInt4Refined,
  // The codes and scales of a GGUF type, unchanged. The input may be quantized as for kInt4. Not on a GPU.
  kBlocks,
  // The codes of a quantized checkpoint, unchanged, with a Scale for each span of a row.
  kScaledFP8,      // a code is an E4M3 number
  kScaledInt4,     // a code is a nibble less 8
  kScaledInt4Dot,  // likewise, and a device may quantize the input as for kInt4
};

constexpr bool is_scaled(WeightFormat format) { return format >= WeightFormat::kScaledFP8; }

// weight = factor * code + offset
struct Scale {
  float factor = 1;
  float offset = 0;
};

// How a matrix of a scaled format keeps its scales.
struct Scaling {
  int span = kGroupSize;   // consecutive codes of a row that share a Scale: a multiple of kGroupSize
  bool offsets = false;    // or else all are zero. Only 4-bit codes have them.
  bool reordered = false;  // the codes of a row are not in the order of the inputs; this is for kBlocks too

  size_t scale_bytes() const { return sizeof(float) * (offsets ? 2 : 1); }
};

struct MatrixShape {
  int outputs = 0;
  int inputs = 0;
  bool gated = false;  // there are 2 * outputs rows, gates and then values: y = silu(gate) * value
  WeightFormat format = WeightFormat::kF32;
  Scaling scaling;
  const BlockType* blocks = nullptr;  // of kBlocks

  size_t packed_bytes() const;
  // What one product reads from memory.
  size_t streamed_bytes() const;
  int rows() const { return gated ? 2 * outputs : outputs; }
  size_t weight_count() const { return static_cast<size_t>(rows()) * inputs; }
};

// Weights in the layout of the device that packed them.
struct Matrix {
  MatrixShape shape;
  const std::byte* data = nullptr;
  // In the place of `data`, runs of rows that differ in format. All but the last are whole panels; or, if the
  // matrix is gated, they are its gates and its values.
  std::span<const Matrix> pieces;
};

// A run of rows in host memory or a file. A matrix is packed from one or more, stacked.
struct RowSource {
  DType type = DType::kF32;
  int rows = 0;
  // Fills `out` with whole rows from `first_row` on. Several threads call it at once.
  std::function<void(int first_row, std::span<std::byte> out)> read;

  // For kBlocks `read` gives the blocks as a file has them.
  // For a scaled format `read` gives codes: a byte each, or nibbles, low first, with each row padded to whole
  // 32-bit words. Code i of a row goes with input order[i], or if `order` is empty with input i.
  // Without `scale`, `read` gives plain numbers, which pack() rounds. That takes an fp8_by_rows() shape.
  std::function<Scale(int row, int code_index)> scale;
  std::span<const int32_t> order;
};

// Of one row that a RowSource gives.
size_t code_bytes(WeightFormat format, int inputs);

// The shape as kScaledFP8, with one scale for each row.
MatrixShape fp8_by_rows(MatrixShape shape);

// Throws unless the source can be packed in the scaled format of `shape`.
void check_scaled_source(const RowSource& source, const MatrixShape& shape);

// A source for a scaled format, with any plain numbers rounded to codes. Read a row before asking its scale.
RowSource as_codes(RowSource source, const MatrixShape& shape);

// The float32 weights that a source of codes stands for.
RowSource dequantized(RowSource codes, WeightFormat format, int inputs);
RowSource dequantized(RowSource blocks, const BlockType& type, int inputs);

// output = scales * (weights * norm(input) + bias), then the gate or the activation.
struct LinearOp {
  Rows input;
  const int32_t* input_rows = nullptr;  // if set, output row r comes from input row input_rows[r]
  RmsNorm norm;
  Rows input_gates;  // if set, each input row is also multiplied by the sigmoid of its one gate
  Matrix weights;
  // If set, the output has only these panels of the weights' rows, in this order. For a plain head.
  std::span<const int32_t> panels;
  const float* bias = nullptr;    // one for each row of the weights, or null
  const float* scales = nullptr;  // likewise
  bool squared_relu = false;
  Rows output;
  bool accumulate = false;       // add to what the output holds, as for a residual stream
  bool gated_by_output = false;  // multiply by the silu of what the output holds
};

// The product with one piece of the weights. In order, they do what `op` does. A gated one cannot accumulate.
LinearOp piece_of(const LinearOp& op, size_t index);

}  // namespace krait
