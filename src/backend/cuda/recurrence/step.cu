// The recurrence token by token, in float32. With w_j the product of the alphas after record j of the ring,
//   S x = w_-1 S0 x + sum_j w_j (k_j . x) d_j,
// so a token reads the state S0 and only a fold writes it. Every sum runs in an order fixed by position.
#include "backend/cuda/recurrence/gates.h"
#include "backend/cuda/recurrence/step_keys.h"
#include "backend/cuda/recurrence/step_strip.h"

namespace krait::cuda {
namespace {

struct StepArguments {
  Recurrence op;
  StepMemory memory;
  StepPhase phase;
  bool finishes;     // whether it applies the output's norm and gate
  bool loads_early;  // whether the kernel before it leaves the states alone
};

// Block (b, h, r) has the b-th few strips among those of key head h in run r, a warp for each.
template <class T>
class StepBlock {
 public:
  KRAIT_DEVICE StepBlock(const StepArguments& arguments, const RunPlan& run, int member, int strip)
      : arguments_(arguments),
        op_(arguments.op),
        memory_(arguments.memory),
        run_(run),
        from_(arguments.phase == StepPhase::kBeforeChunks ? run.first_position : run.chunks_end),
        to_(arguments.phase == StepPhase::kBeforeChunks ? run.chunks_begin : run.end()),
        has_strip_(warp_index() < memory_.strips && member < op_.group),
        own_(shared_memory<float>() + memory_.warps + warp_index() * memory_.warp_floats),
        head_(op_.parts.head(run.slot, block_index().y, member)),
        home_(op_.shape, op_.parts, run.slot, block_index().y, member, block_index().y * op_.group + member,
              strip),
        keys_(op_, memory_, run, block_index().y),
        strip_(home_, reinterpret_cast<std::byte*>(own_)) {}

  KRAIT_DEVICE void run() {
    const int length = op_.shape.format.ring_length;
    const bool resumes = from_ == run_.first_position;
    RingBlock block = block_at(from_ - remainder_of(from_, length));
    if (!arguments_.loads_early) await_turn();
    if (has_strip_) strip_.start_loading(resumes && run_.starts_empty != 0);
    if (grid_size().z <= kMostPrefetchingRuns) prefetch_records(block);
    if (arguments_.loads_early) await_turn();
    // Blocks that were tentative are folded now.
    if (resumes && op_.shape.format.rollback > 0 && op_.folded[run_.index] < block.start)
      block = block_at(op_.folded[run_.index]);

    while (block.start < to_) {
      keys_.start_loading_records(block);
      if (has_strip_) start_loading_deltas(block);
      int record = block.old;
      do {
        advance(block, record, std::min(block.filled - record, int{kTokensAtOnce}));
        record += kTokensAtOnce;
      } while (record < block.filled);
      if (block.filled < length) return;
      fold(block.start + length);
      if (block.start + length >= to_) return;
      block = block_at(block.start + length);
      sync_block();
    }
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  // With more runs, few blocks are early enough to gain by it.
  static constexpr int kMostPrefetchingRuns = 8;

  KRAIT_DEVICE RingBlock block_at(int start) const {
    const int length = op_.shape.format.ring_length;
    return {start, op_.cursor_of(start), std::min(std::max(from_ - start, 0), length),
            std::min(to_ - start, length),
            arguments_.phase == StepPhase::kAfterChunks && start + op_.ring_records >= run_.end()};
  }

  KRAIT_DEVICE float* deltas() const { return own_ + memory_.deltas; }
  KRAIT_DEVICE float* alphas() const { return own_ + memory_.alphas; }
  KRAIT_DEVICE float* projected(int probe) const {
    return own_ + memory_.projected + probe * kWarpSize + lane_index();
  }
  KRAIT_DEVICE float* kept_deltas(int cursor) const {
    return reinterpret_cast<float*>(head_ + op_.parts.deltas) + cursor * op_.shape.value_stride() +
           home_.first_column;
  }
  KRAIT_DEVICE const float* kept_alphas(int cursor) const {
    return reinterpret_cast<const float*>(head_ + op_.parts.alphas) + cursor;
  }
  KRAIT_DEVICE int column() const { return home_.first_column + strip_.own_column(); }  // in the head

  KRAIT_DEVICE void prefetch_records(const RingBlock& block) const {
    keys_.prefetch_records(block);
    if (!has_strip_) return;
    for (int record = lane_index(); record < block.old; record += kWarpSize) {
      prefetch(kept_deltas(block.cursor + record));
      prefetch(kept_alphas(block.cursor + record));
    }
  }

  // A new token's place gets its value, until its delta is known.
  KRAIT_DEVICE void start_loading_deltas(const RingBlock& block) const {
    constexpr int kLanes = kPanelWidth / 4;
    const int values = op_.columns.values + home_.head * op_.shape.value_stride() + home_.first_column;
    const int offset = lane_index() % kLanes * 4;
#pragma unroll 1
    for (int record = lane_index() / kLanes; record < block.filled; record += kWarpSize / kLanes) {
      const float* from = record < block.old ? kept_deltas(block.cursor + record)
                                             : op_.stepped_token(run_, block.start + record) + values;
      copy_async(deltas() + record * kPanelWidth + offset, from + offset);
    }
  }

  KRAIT_DEVICE void load_gates(const RingBlock& block) const {
    const PreparedColumns& columns = op_.columns;
#pragma unroll 1
    for (int record = lane_index(); record < block.filled; record += kWarpSize) {
      const int position = block.start + record;
      float alpha = 1;
      float strength = 0;
      if (!op_.shape.vector_decay) {
        alpha = *find_record(op_, run_, block, record, kept_alphas(block.cursor + record),
                             columns.alphas + home_.head, columns.old_alphas + home_.head);
      }
      if (record >= block.old) strength = op_.stepped_token(run_, position)[columns.strengths + home_.head];
      alphas()[record] = alpha;
      own_[memory_.strengths + record] = strength;
    }
  }

  // Takes `count` tokens from a record on. With none it only waits for the block's records.
  KRAIT_DEVICE void advance(const RingBlock& block, int first_record, int count) const {
    const int position = block.start + first_record;
    const bool writes = has_strip_ && column() < op_.shape.value_dim;
    const int output_column = home_.head * op_.shape.value_dim + column();
    keys_.start_loading_queries(position, count);
    commit_copies();
    float z[kTokensAtOnce] = {};
    float factor = 1;  // the norm's weight, or Mamba-2's skip
    if (writes && arguments_.finishes) {
#pragma unroll
      for (int i = 0; i < kTokensAtOnce; ++i) {
        if (i < count) z[i] = op_.output_norm.z.row(run_.row(position + i))[output_column];
      }
      if (op_.output_norm.norm.weight != nullptr) factor = op_.output_norm.norm.weight[column()];
    }
    if (writes && !op_.delta_rule) factor = op_.skip[home_.head];
    if (has_strip_ && first_record == block.old) load_gates(block);
    wait_for_copies<0>();
    sync_block();
    if (count == 0) return;
    keys_.meet(first_record, count);
    sync_block();

    float* squares = shared_memory<float>() + memory_.squares;
    if (has_strip_) project(count << keys_.probe_shift());
#pragma unroll 1
    for (int i = 0; i < count && has_strip_; ++i) {
      const float y = complete(block, first_record + i, i, factor);
      if (arguments_.finishes) {
        *projected(i) = y;
        const float sum = warp_sum(writes ? y * y : 0);
        if (lane_index() == 0) squares[i * kStepWarps + warp_index()] = sum;
      } else if (writes) {
        op_.output.row(run_.row(position + i))[output_column] = y;
      }
    }
    if (!arguments_.finishes) return;
    sync_block();
    const float* head_squares = squares + warp_index() - home_.first_column / kPanelWidth;
#pragma unroll
    for (int i = 0; i < kTokensAtOnce; ++i) {
      if (i >= count || !writes) break;
      float sum = 0;
#pragma unroll 1
      for (int strip = 0; strip < op_.shape.value_stride() / kPanelWidth; ++strip)
        sum += head_squares[i * kStepWarps + strip];
      op_.output.row(run_.row(position + i))[output_column] =
          *projected(i) * norm_factor(op_.output_norm, sum) * factor * output_gate(op_.output_norm, z[i]);
    }
  }

  KRAIT_DEVICE void project(int probes) const {
    if (probes == 1) return strip_.template project<1>(keys_.probe(0), projected(0));
    if (probes == 2) return strip_.template project<2>(keys_.probe(0), projected(0));
#pragma unroll 1
    for (int first = 0; first < probes; first += 4)
      strip_.template project<4>(keys_.probe(first), projected(first));
  }

  // Records the delta of the `token`-th of the tokens at hand, and returns its y.
  KRAIT_DEVICE float complete(const RingBlock& block, int record, int token, float skip) const {
    const int key_probe = token << keys_.probe_shift();  // which for Mamba-2 is the query again
    const int query_probe = key_probe + keys_.probe_shift();
    const float* key_overlaps = keys_.overlaps(key_probe);
    const float* query_overlaps = keys_.overlaps(query_probe);
    float* own_deltas = deltas() + strip_.own_column();
    float recalled = *projected(key_probe);
    float mixed = *projected(query_probe);
#pragma unroll 2
    for (int j = 0; j < record; ++j) {
      recalled = fmaf(own_deltas[j * kPanelWidth], key_overlaps[j], recalled * alphas()[j]);
      mixed = fmaf(own_deltas[j * kPanelWidth], query_overlaps[j], mixed * alphas()[j]);
    }
    const float alpha = alphas()[record];
    const float value = own_deltas[record * kPanelWidth];
    float delta = value;
    if (op_.delta_rule) {
      const float factor = key_factor(key_overlaps[record]);
      delta = fmaf(recalled * alpha, -factor, value) * factor;
    }
    delta *= own_[memory_.strengths + record];
    own_deltas[record * kPanelWidth] = delta;
    kept_deltas(block.cursor + record)[strip_.own_column()] = delta;
    mixed = fmaf(delta, query_overlaps[record], mixed * alpha);
    return op_.delta_rule ? mixed * query_factor(query_overlaps[record + 1], op_.shape.key_dim)
                          : fmaf(value, skip, mixed);
  }

  // The slot gets only the last fold that is final. A tentative one is done again by a later step.
  KRAIT_DEVICE void fold(int position) {
    const int last = std::min(run_.final_end, to_);
    const bool keeps = position < to_;
    const bool stores = position <= last && position + op_.shape.format.ring_length > last;
    if (!keeps && !stores) return;
    if (op_.shape.vector_decay) {
      keys_.decay_for_fold();
      sync_block();
    }
    if (!has_strip_) return;
    strip_.fold({keys_.keys(), op_.shape.vector_decay ? keys_.alphas() : nullptr, deltas(), alphas()},
                position, keeps, stores);
  }

  const StepArguments& arguments_;
  const Recurrence& op_;
  const StepMemory& memory_;
  const RunPlan& run_;
  int from_;  // positions
  int to_;
  bool has_strip_;
  float* own_;  // this warp's shared memory
  std::byte* head_;
  SlotStrip home_;
  StepKeys keys_;
  StepStrip<T> strip_;
};

template <class T>
struct StepStates {
  static constexpr int kThreads = kStepThreads;
  static constexpr int kBlocksPerMultiprocessor = 4;
  static constexpr bool kAwaitsTurn = true;
  StepArguments arguments;

  KRAIT_DEVICE void run() const {
    const Recurrence& op = arguments.op;
    const RunPlan own = op.plan.stepped_runs.data[block_index().z];
    const bool works = arguments.phase == StepPhase::kBeforeChunks
                           ? own.steps_before_chunks(op.shape.format.rollback)
                           : own.chunks_end < own.end();
    if (!works) return await_turn();
    const int strips = op.shape.value_stride() / kPanelWidth;
    const int strip = block_index().x * arguments.memory.strips + warp_index();
    StepBlock<T>(arguments, own, strip / strips, strip % strips).run();
  }
};

}  // namespace

void step_states(Context& context, const Recurrence& op, StepPhase phase) {
  const StepMemory memory = step_memory(context, op);
  const StepArguments arguments{op, memory, phase, steps_finish_outputs(context, op),
                                phase == StepPhase::kBeforeChunks || op.plan.chunks.count == 0};
  const Grid grid{ceil_div(op.group * op.shape.value_stride() / kPanelWidth, memory.strips),
                  op.shape.key_heads, op.plan.runs.count};
  if (op.shape.format.type == DType::kF32) {
    launch(context, StepStates<float>{arguments}, grid, memory.bytes());
  } else if (op.shape.format.type == DType::kF16) {
    launch(context, StepStates<F16>{arguments}, grid, memory.bytes());
  } else {
    launch(context, StepStates<Bf16>{arguments}, grid, memory.bytes());
  }
}

}  // namespace krait::cuda
