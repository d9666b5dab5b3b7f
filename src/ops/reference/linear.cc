#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

const float* row_of(const Matrix& matrix, size_t row) {
  return reinterpret_cast<const float*>(matrix.data) + row * matrix.shape.inputs;
}

void linear(const LinearOp& op) {
  for (size_t i = 0; i < op.weights.pieces.size(); ++i) linear(piece_of(op, i));
  if (!op.weights.pieces.empty()) return;
  for (int row = 0; row < op.output.count; ++row) {
    const float* input = op.input.row(op.input_rows != nullptr ? op.input_rows[row] : row);
    const Vector x = normalized({input, input + op.input.width}, op.norm);
    const double gate = op.input_gates.data != nullptr ? sigmoid(*op.input_gates.row(row)) : 1;
    const auto product = [&](int i) {
      return (gate * dot(x, row_of(op.weights, i)) + (op.bias != nullptr ? op.bias[i] : 0)) *
             (op.scales != nullptr ? op.scales[i] : 1);
    };
    for (int i = 0; i < op.output.width; ++i) {
      const int own = op.panels.empty() ? i : op.panels[i / kPanelWidth] * kPanelWidth + i % kPanelWidth;
      double y = op.weights.shape.gated ? silu(product(i)) * product(op.output.width + i) : product(own);
      if (op.gated_by_output) y *= silu(op.output.row(row)[i]);
      if (op.squared_relu) y *= std::max(y, 0.0);
      op.output.row(row)[i] = static_cast<float>(op.accumulate ? op.output.row(row)[i] + y : y);
    }
  }
}

}  // namespace krait::reference
