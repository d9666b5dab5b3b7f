#include "backend/cuda/recurrence/step_memory.h"

#include <algorithm>

#include "base/error.h"

namespace krait::cuda {

StepMemory step_memory(const Context& context, const Recurrence& op) {
  const RecurrenceShape& shape = op.shape;
  const int length = shape.format.ring_length;
  const int stride = shape.key_stride();
  const int probes = (op.delta_rule ? 2 : 1) * kTokensAtOnce;
  StepMemory memory;
  memory.key_alphas = length * stride;
  memory.queries = memory.key_alphas + (shape.vector_decay ? length * stride : 0);
  memory.probes = memory.queries + kTokensAtOnce * stride;
  memory.overlaps = memory.probes + probes * stride;
  memory.squares = memory.overlaps + probes * (length + 1);
  memory.warps = round_up(memory.squares + kTokensAtOnce * kStepWarps, kPanelWidth);
  memory.deltas = static_cast<int>(size_of(shape.format.type) * stride * kPanelWidth / sizeof(float));
  memory.projected = memory.deltas + length * kPanelWidth;
  memory.alphas = memory.projected + probes * kWarpSize;
  memory.strengths = memory.alphas + length;
  memory.warp_floats = round_up(memory.strengths + length, kPanelWidth);
  for (memory.strips = std::min(kStepWarps, shape.group() * shape.value_stride() / kPanelWidth);
       memory.strips > 0; --memory.strips) {
    if (memory.bytes() <= static_cast<size_t>(context.gpu.shared_bytes)) return memory;
  }
  throw Error(
      "this GPU's shared memory cannot hold recurrent keys of {} elements with a ring of {}: lower "
      "--linear-replayssm-cache-len",
      shape.key_dim, length);
}

// They do if the norm is of one head, and a block has whole heads.
bool steps_finish_outputs(const Context& context, const Recurrence& op) {
  return op.delta_rule && step_memory(context, op).strips % (op.shape.value_stride() / kPanelWidth) == 0;
}

}  // namespace krait::cuda
