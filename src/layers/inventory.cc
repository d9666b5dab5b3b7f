#include "layers/inventory.h"

#include <algorithm>
#include <numeric>

namespace krait {

int64_t TensorPart::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

const Matrix& Inventory::matrix(std::vector<TensorPart> parts, MatrixRole role, bool gated, double use) {
  int rows = 0;
  for (const TensorPart& part : parts) rows += part.matrix_rows();
  const MatrixShape shape{
      .outputs = gated ? rows / 2 : rows,
      .inputs = static_cast<int>(parts[0].transposed ? parts[0].rows() : parts[0].columns()),
      .gated = gated};
  return matrices.emplace_back(WeightMatrix{std::move(parts), role, {shape}, mtp_tensor.empty() ? use : 0})
      .packed;
}

const WeightVector& Inventory::vector(std::vector<TensorPart> parts,
                                      std::function<void(std::vector<float>&)> adjust) {
  return vectors.emplace_back(WeightVector{std::move(parts), std::move(adjust)});
}

const KvPool& Inventory::kv_cache(const std::string& module, const KvShape& shape) {
  return kv_pools.emplace_back(
      KvPool{shape.page_bytes(), module, shape.type, {.first_position = mtp_tensor.empty() ? 0 : 1}});
}

const SlotPool& Inventory::recurrent_state(RecurrenceShape shape) {
  shape.format = state_format;
  shape.layer = static_cast<int>(slot_pools.size());
  return slot_pools.emplace_back(SlotPool{shape.slot_bytes(), shape});
}

const Pool& Inventory::scratch(Scratch use, int width, int rows_per_token) {
  Pool& pool = row_pools[use];
  pool.unit_bytes = std::max(pool.unit_bytes, sizeof(float) * Rows::row_stride(width) * rows_per_token);
  return pool;
}

}  // namespace krait
