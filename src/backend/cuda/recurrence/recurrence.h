#pragma once

#include "backend/cuda/hardware/types.h"
#include "backend/cuda/recurrence/plan.h"
#include "ops/gated_delta.h"
#include "ops/mamba2.h"

// Mamba-2, Gated DeltaNet and KDA as one operation, in stages:
//   prepare_tokens    the convolution and the gates, and all that the heads of a slot share
//   advance_states    S' = S diag(alpha) + d k^T and y = S' q, in steps or in chunks
//   finish_outputs    the gated norm, unless a step has done it
// Keys and queries keep the lengths that the convolution gives them. The delta rule's factors go into d and
// y.
namespace krait::cuda {

// Where the parts of ops/slot_layout.h lie. The record of position p is at p % ring_records, and a key head's
// ring is all its keys and then all its vector alphas.
struct SlotParts {
  Strided slots;
  size_t key_rings = 0;  // bytes from a slot's start
  size_t key_head_bytes = 0;
  int states = 0;  // from a key head's start
  int head_bytes = 0;
  int deltas = 0;  // from a value head's start
  int alphas = 0;
  int scales = 0;
  int folded = 0;

  SlotParts() = default;
  SlotParts(const RecurrenceShape& shape, Strided memory, size_t state_bytes);

  constexpr std::byte* key_ring(int slot, int key_head) const {
    return slots[slot] + key_rings + key_head * key_head_bytes;
  }
  constexpr std::byte* head(int slot, int key_head, int member) const {
    return key_ring(slot, key_head) + states + static_cast<size_t>(member) * head_bytes;
  }
};

// The columns of a prepared token, with each head padded to its stride. Queries come first. A chunked token
// has those before `alphas`, as Bf16.
struct PreparedColumns {
  int keys = 0;
  int values = 0;
  int alphas = 0;
  int strengths = 0;  // beta, or Mamba-2's step
  // What the token's record replaced in the ring, which this step may still have to fold.
  int old_keys = 0;
  int old_alphas = 0;
  int width = 0;

  // A chunked token goes on with these after its values.
  int carried_keys = 0;  // with vector alphas, the keys as they reach the chunk's end
  int outputs = 0;
  int chunked_width = 0;
};

struct Gates {
  Rows steps;  // a, or dt
  Rows betas;  // of the delta rule
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  StepLimits limits;
};

struct OutputNorm {
  RmsNorm norm;
  int length = 0;  // of each part of a row that is normalized alone
  bool shares_weights = false;
  bool before_gate = false;
  bool sigmoid_gate = false;
  Rows z;
};

// A GPU has no instruction that divides, and the usual divisors here are powers of two.
constexpr int remainder_of(int value, int divisor) {
  return (divisor & (divisor - 1)) == 0 ? value & (divisor - 1) : value % divisor;
}

// The arguments that all stages take.
struct Recurrence {
  RecurrenceShape shape;
  bool delta_rule = false;
  Rows input;
  int query_channel = 0;
  int key_channel = 0;
  int value_channel = 0;
  ConvolutionWeights convolution;
  Gates gates;
  const float* skip = nullptr;  // of Mamba-2
  OutputNorm output_norm;
  Rows output;

  int group = 0;  // these two are the shape's, which divides for them
  int ring_records = 0;
  SlotParts parts;
  PreparedColumns columns;
  StepPlan plan{};
  float* stepped = nullptr;  // [stepped tokens][columns.width]
  Bf16* chunked = nullptr;   // [chunks][kChunkTokens][columns.chunked_width]
  int* folded = nullptr;     // [runs], the tokens in each state before this step

  constexpr int cursor_of(int position) const { return remainder_of(position, ring_records); }
  constexpr float* stepped_token(const RunPlan& run, int position) const {
    return stepped + static_cast<size_t>(run.stepped_row(position)) * columns.width;
  }
  constexpr Bf16* chunked_token(const RunPlan& run, int position) const {
    return chunked + static_cast<size_t>(run.chunked_row(position)) * columns.chunked_width;
  }
};

// For loads of four floats.
inline bool is_aligned(const float* data) { return reinterpret_cast<uintptr_t>(data) % sizeof(Float4) == 0; }
inline bool is_aligned(Rows rows) { return is_aligned(rows.data) && rows.stride() % 4 == 0; }

inline constexpr float kKeyLengthEpsilon = 1e-6F;

// For the current step. The scratch memory is shared, so use one before making the next.
Recurrence make_recurrence(Context& context, const GatedDeltaOp& op);
Recurrence make_recurrence(Context& context, const Mamba2Op& op);

void prepare_tokens(Context& context, const Recurrence& op);
void advance_states(Context& context, const Recurrence& op);
void finish_outputs(Context& context, const Recurrence& op);

enum class StepPhase : uint8_t { kBeforeChunks, kAfterChunks };
void step_states(Context& context, const Recurrence& op, StepPhase phase);
bool steps_finish_outputs(const Context& context, const Recurrence& op);

bool has_chunk_kernels(const Context& context, const Recurrence& op);
void scan_chunks(Context& context, const Recurrence& op);

}  // namespace krait::cuda
