#include "layers/inventory.h"

#include <algorithm>

namespace krait {

const Matrix& Inventory::matrix(std::vector<TensorName> parts, MatrixRole role, bool gated) {
  int rows = 0;
  for (const TensorName& part : parts) rows += static_cast<int>(part.shape[0]);
  const MatrixShape shape{
      .outputs = gated ? rows / 2 : rows, .inputs = static_cast<int>(parts[0].shape[1]), .gated = gated};
  return matrices.emplace_back(WeightMatrix{std::move(parts), role, {shape}}).packed;
}

const WeightVector& Inventory::vector(std::vector<TensorName> parts,
                                      std::function<void(std::vector<float>&)> adjust) {
  return vectors.emplace_back(WeightVector{std::move(parts), std::move(adjust)});
}

const Pool& Inventory::scratch(Scratch use, int width) {
  Pool& pool = row_pools[use];
  pool.unit_bytes = std::max(pool.unit_bytes, sizeof(float) * Rows::row_stride(width));
  return pool;
}

}  // namespace krait
