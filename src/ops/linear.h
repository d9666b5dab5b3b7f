#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "ops/rows.h"

namespace krait {

inline constexpr int kGroupSize = 32;  // weights of a row that share one scale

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
};

struct MatrixShape {
  int outputs = 0;
  int inputs = 0;
  bool gated = false;  // there are 2 * outputs rows, gates and then values: y = silu(gate) * value
  WeightFormat format = WeightFormat::kF32;

  size_t packed_bytes() const;
  // What one product reads from memory.
  size_t streamed_bytes() const { return packed_bytes() / (format == WeightFormat::kInt4Refined ? 2 : 1); }
  size_t weight_count() const { return size_t{gated ? 2U : 1U} * outputs * inputs; }
};

// Weights in the layout of the device that packed them.
struct Matrix {
  MatrixShape shape;
  const std::byte* data = nullptr;
};

// A run of rows in host memory or a file. A matrix is packed from one or more, stacked.
struct RowSource {
  DType type = DType::kF32;
  int rows = 0;
  // Fills `out` with whole rows from `first_row` on. Several threads call it at once.
  std::function<void(int first_row, std::span<std::byte> out)> read;
};

// output = scales * (weights * norm(input) + bias), then the gate or the activation.
struct LinearOp {
  Rows input;
  const int32_t* input_rows = nullptr;  // if set, output row r comes from input row input_rows[r]
  RmsNorm norm;
  Rows input_gates;  // if set, each input row is also multiplied by the sigmoid of its one gate
  Matrix weights;
  const float* bias = nullptr;    // one for each row of the weights, or null
  const float* scales = nullptr;  // likewise
  bool squared_relu = false;
  Rows output;
  bool accumulate = false;  // add to what the output holds, as for a residual stream
};

}  // namespace krait
