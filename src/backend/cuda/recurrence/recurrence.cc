#include "backend/cuda/recurrence/recurrence.h"

#include "backend/cuda/operations.h"
#include "ops/slot_layout.h"

namespace krait::cuda {
namespace {

PreparedColumns prepared_columns(const RecurrenceShape& shape) {
  const int keys = shape.key_heads * shape.key_stride();
  const int heads = round_up(shape.value_heads, kWarpSize);
  const int alphas = shape.vector_decay ? keys : heads;
  PreparedColumns columns;
  columns.keys = keys;
  columns.values = columns.keys + keys;
  columns.alphas = columns.values + shape.value_heads * shape.value_stride();
  columns.strengths = columns.alphas + alphas;
  columns.old_keys = columns.strengths + heads;
  columns.old_alphas = columns.old_keys + keys;
  columns.width = columns.old_alphas + alphas;
  columns.carried_keys = columns.alphas;
  columns.outputs = columns.carried_keys + (shape.vector_decay ? keys : 0);
  columns.chunked_width = columns.outputs + shape.value_heads * shape.value_stride();
  return columns;
}

Recurrence with_memory(Context& context, Recurrence op, Strided slots) {
  op.group = op.shape.group();
  op.ring_records = op.shape.ring_records();
  op.parts = {op.shape, slots, op.shape.state_bytes()};
  op.columns = prepared_columns(op.shape);
  op.plan = plan_step(context, op.shape.format, has_chunk_kernels(context, op));
  op.stepped =
      context.scratch<float>("stepped tokens", static_cast<size_t>(op.plan.stepped_count) * op.columns.width);
  op.folded = context.scratch<int>("folded", op.plan.runs.count);
  if (const size_t tokens = size_t{kChunkTokens} * op.plan.chunks.count; tokens > 0)
    op.chunked = context.scratch<Bf16>("chunked tokens", tokens * op.columns.chunked_width);
  return op;
}

void run_stages(Context& context, const Recurrence& op) {
  prepare_tokens(context, op);
  advance_states(context, op);
  finish_outputs(context, op);
}

}  // namespace

SlotParts::SlotParts(const RecurrenceShape& shape, Strided memory, size_t state_bytes)
    : slots(memory),
      key_rings(shape.convolution().window_bytes()),
      states(static_cast<int>(shape.key_ring_bytes())),
      head_bytes(static_cast<int>(state_bytes + shape.value_ring_bytes())),
      deltas(static_cast<int>(state_bytes)) {
  const HeadLayout layout{shape, memory.first};
  const auto offset_of = [&](const float* part) {
    return deltas + static_cast<int>(sizeof(float) * (part - layout.deltas()));
  };
  key_head_bytes = states + static_cast<size_t>(shape.group()) * head_bytes;
  alphas = offset_of(layout.alphas());
  scales = offset_of(layout.scales());
  folded = offset_of(layout.scales() + shape.value_stride() / kPanelWidth);
}

Recurrence make_recurrence(Context& context, const GatedDeltaOp& op) {
  return with_memory(context,
                     {.shape = op.shape,
                      .delta_rule = true,
                      .input = op.input,
                      .key_channel = op.shape.keys_width(),
                      .value_channel = 2 * op.shape.keys_width(),
                      .convolution = op.convolution,
                      .gates = {.steps = op.a, .betas = op.b, .a_log = op.a_log, .dt_bias = op.dt_bias},
                      .output_norm = {.norm = op.output_norm,
                                      .length = op.shape.value_dim,
                                      .shares_weights = true,
                                      .before_gate = true,
                                      .sigmoid_gate = op.sigmoid_gate,
                                      .z = op.z},
                      .output = op.output},
                     op.slots);
}

Recurrence make_recurrence(Context& context, const Mamba2Op& op) {
  return with_memory(
      context,
      {.shape = op.shape,
       .input = op.input,
       .query_channel = op.shape.values_width() + op.shape.keys_width(),
       .key_channel = op.shape.values_width(),
       .convolution = op.convolution,
       .gates = {.steps = op.dt, .a_log = op.a_log, .dt_bias = op.dt_bias, .limits = op.step_limits},
       .skip = op.skip,
       .output_norm = {.norm = op.output_norm,
                       .length = op.shape.values_width() / op.norm_style.groups,
                       .before_gate = op.norm_style.before_gate,
                       .z = op.z},
       .output = op.output},
      op.slots);
}

void advance_states(Context& context, const Recurrence& op) {
  if (op.plan.steps_before_chunks) step_states(context, op, StepPhase::kBeforeChunks);
  if (op.plan.chunks.count > 0) scan_chunks(context, op);
  if (op.plan.steps_after_chunks) step_states(context, op, StepPhase::kAfterChunks);
}

void gated_delta(Context& context, const GatedDeltaOp& op) {
  run_stages(context, make_recurrence(context, op));
}

void mamba2(Context& context, const Mamba2Op& op) { run_stages(context, make_recurrence(context, op)); }

}  // namespace krait::cuda
