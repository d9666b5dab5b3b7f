#include "backend/cuda/linear/layout.h"

namespace krait::cuda {
namespace {

Code code_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::kF32:
      return Code::kF32;
    case WeightFormat::kF16:
      return Code::kF16;
    case WeightFormat::kBF16:
    case WeightFormat::kBF16Dot:
      return Code::kBF16;
    case WeightFormat::kInt8:
      return Code::kInt8;
    case WeightFormat::kScaledFP8:
      return Code::kFP8;
    default:
      return Code::kInt4;
  }
}

}  // namespace

Layout layout_of(const MatrixShape& shape) {
  Layout layout{.code = code_of(shape.format),
                .inputs = shape.inputs,
                .padded_inputs = round_up(shape.inputs, kGroupSize),
                .rows = round_up(shape.outputs, kPanelWidth) * (shape.gated ? 2 : 1)};
  layout.row_bytes = layout.padded_inputs * bits_of(layout.code) / 8;
  if (bits_of(layout.code) >= 16) return layout;

  layout.half_factors = !is_scaled(shape.format);
  const int span = layout.half_factors ? kGroupSize : shape.scaling.span;
  layout.spans = ceil_div(shape.inputs, span);
  layout.span_inverse = ceil_div(1U << 31, span / kGroupSize);
  layout.factors_at = layout.code_bytes();
  if (shape.scaling.offsets)
    layout.offsets_at = layout.factors_at + sizeof(float) * layout.rows * layout.spans;
  if (shape.scaling.reordered) layout.order_at = shape.streamed_bytes();
  if (shape.format == WeightFormat::kInt4Refined) layout.second_at = shape.streamed_bytes();
  return layout;
}

}  // namespace krait::cuda
