#include "backend/cuda/attention/prepare.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {

void attend(Context& context, const Attend& op) {
  if (op.rows.count == 0) return;
  const bool suits_tiles = !context.exact && op.kv.type != KvType::kF32 &&
                           (op.kv.keys.dim | op.kv.values.dim) % 4 == 0 && op.queries.is_aligned() &&
                           op.gates.is_aligned() && op.output.is_aligned();
  if (!suits_tiles || !attend_by_warps(context, op)) attend_in_float32(context, op);
}

void attention(Context& context, const AttentionOp& op) {
  const AttentionShape& shape = op.shape;
  const int dim = shape.head_dim;
  const auto heads_at = [&](int column, int step) { return HeadVectors(op.input.columns(column, 0), step); };
  Prepare preparation{.kv = {shape.kv(), op.cache, context.step.pages},
                      .rows = {0, op.input.count},
                      .rotary = op.rotary,
                      .keys = {heads_at(shape.keys_offset(), dim), shape.kv_heads, dim, op.key_norm, dim, 0},
                      .values = {heads_at(shape.values_offset(), dim), shape.kv_heads, dim}};
  if (op.output.count == 0) return prepare(context, preparation);

  preparation.queries = {heads_at(0, shape.query_stride()), shape.heads, dim, op.query_norm, dim, 0};
  preparation.prepared_queries = {
      scratch_rows(context, "attention queries", op.input.count, shape.output_width()), dim};
  prepare(context, preparation);
  attend(context, {.kv = preparation.kv,
                   .rows = preparation.rows,
                   .group = shape.heads / shape.kv_heads,
                   .scale = op.scale,
                   .queries = preparation.prepared_queries,
                   .gates = shape.gated ? heads_at(dim, shape.query_stride()) : HeadVectors(),
                   .output = {op.output, dim}});
}

}  // namespace krait::cuda
