#include "ops/linear.h"

namespace krait {
namespace {

size_t group_bytes(WeightFormat format) {
  constexpr size_t kScaleBytes = 2;
  switch (format) {
    case WeightFormat::kF32:
      return kGroupSize * 4;
    case WeightFormat::kInt8:
      return kGroupSize + kScaleBytes;
    case WeightFormat::kInt4:
      return kGroupSize / 2 + kScaleBytes;
    case WeightFormat::kInt4Refined:
      return 2 * group_bytes(WeightFormat::kInt4);
    default:
      return kGroupSize * 2;
  }
}

}  // namespace

size_t MatrixShape::packed_bytes() const {
  return group_bytes(format) * ceil_div(inputs, kGroupSize) * round_up(outputs, kPanelWidth) *
         (gated ? 2 : 1);
}

}  // namespace krait
