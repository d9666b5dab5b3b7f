#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gated_delta.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/convolution-inl.h"
#include "backend/cpu/recurrence-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr float kLengthEpsilon = 1e-6F;

// One key head and its value heads, over one sequence's rows.
class KeyHeadTask {
 public:
  KeyHeadTask(const GatedDeltaOp& op, const RowRun& run, int key_head, Workspace& workspace)
      : op_(op),
        shape_(op.shape),
        run_(run),
        key_head_(key_head),
        group_(shape_.group()),
        length_(shape_.format.ring_length),
        key_stride_(shape_.key_stride()),
        width_(shape_.value_stride()),
        queries_{key_head * shape_.key_dim, shape_.key_dim},
        keys_{shape_.keys_width() + queries_.first, shape_.key_dim},
        outputs_{key_head * group_ * shape_.value_dim, group_ * shape_.value_dim},
        values_{2 * shape_.keys_width() + outputs_.first, outputs_.count},
        slot_{shape_, op.slots[run.sequence->state_slot]},
        convolution_(shape_.convolution(), op.convolution, op.input, run, slot_.window()),
        probes_(workspace.get<float>(2 * length_ * (key_stride_ + width_ + kMaxRingLength) +
                                     RecurrentHead::scratch_floats(shape_) +
                                     group_ * RecurrentHead::spare_floats(shape_))),
        projected_(probes_ + 2 * length_ * key_stride_),
        overlaps_(projected_ + 2 * length_ * width_),
        scratch_(overlaps_ + 2 * length_ * kMaxRingLength),
        spares_(scratch_ + RecurrentHead::scratch_floats(shape_)) {}

  void run() const {
    prefetch_row(0);
    for (const ChannelRange range : {queries_, keys_, values_}) convolution_.prefetch_window(range);
    const Stretch first(run_, length_, 0);
    keys_of(first).prefetch_through(first.first_record);
    for (int member = 0; member < group_; ++member)
      head_of(first, member).prefetch_through(first.first_record);

    if (run_.sequence->starts_empty) slot_.clear_keys(key_head_);
    for (int member = 0; member < group_; ++member) head_of(first, member).begin_run();
    for (int index = 0; index < Stretch::count_in(run_, length_); ++index) {
      const Stretch stretch(run_, length_, index);
      for (int i = 0; i < stretch.count; ++i) prepare_probes(stretch, i);
      for (int member = 0; member < group_; ++member) advance(stretch, member);
    }
    for (const ChannelRange range : {queries_, keys_, values_}) convolution_.remember(range);
  }

 private:
  KeyBlock keys_of(const Stretch& stretch) const { return {shape_, slot_.keys(key_head_, stretch.block)}; }
  RecurrentHead head_of(const Stretch& stretch, int member) const {
    return {slot_,
            key_head_ * group_ + member,
            run_,
            stretch.block,
            spares_ + member * RecurrentHead::spare_floats(shape_),
            scratch_};
  }
  float* overlaps(int probe) const { return overlaps_ + probe * kMaxRingLength; }

  HWY_INLINE void prefetch_row(int token) const {
    const int row = run_.first_row + token;
    for (const ChannelRange range : {queries_, keys_, values_}) convolution_.prefetch_input(token, range);
    if (shape_.vector_decay) prefetch(op_.a.row(row) + queries_.first, queries_.count);
    prefetch(op_.z.row(row) + outputs_.first, outputs_.count);
    prefetch(op_.output.row(row) + outputs_.first, outputs_.count);
  }

  // Probes 2i and 2i + 1 are the key and the query of the stretch's i-th token.
  void prepare_probes(const Stretch& stretch, int i) const {
    const KeyBlock ring = keys_of(stretch);
    const int token = stretch.first_token + i;
    const int record = stretch.first_record + i;
    const int dim = shape_.key_dim;
    if (token + kTokensAhead < run_.count) prefetch_row(token + kTokensAhead);
    float* key = probes_ + 2 * i * key_stride_;
    float* query = key + key_stride_;
    convolution_.apply_with_silu(token, keys_, key);
    convolution_.apply_with_silu(token, queries_, query);
    scale(key, 1 / std::sqrt(dot(key, key, dim) + kLengthEpsilon), dim, key);
    scale(query, 1 / std::sqrt((dot(query, query, dim) + kLengthEpsilon) * static_cast<float>(dim)), dim,
          query);
    std::copy_n(key, dim, ring.key(record));
    if (shape_.vector_decay) {
      const float* a = op_.a.row(run_.first_row + token) + queries_.first;
      for_slices(dim, [&](auto at) KRAIT_INLINE_LAMBDA {
        const Floats step = softplus(hn::Add(at.of(a), at.of(op_.dt_bias + queries_.first)));
        at.set(ring.alpha(record), decay_over(step, splat(op_.a_log[key_head_])));
      });
    }
    ring.meet(key, record, overlaps(2 * i));
    ring.meet(query, record, overlaps(2 * i + 1));
  }

  // The scalar gates of a stretch's tokens.
  struct Gates {
    float alphas[kMaxRingLength];
    float betas[kMaxRingLength];
  };

  Gates gates_of(const Stretch& stretch, int head) const {
    Gates gates;
    for (int i = 0; i < stretch.count; ++i) {
      const int row = run_.first_row + stretch.first_token + i;
      gates.alphas[i] = shape_.vector_decay ? 1 : op_.a.row(row)[head] + op_.dt_bias[head];
      gates.betas[i] = op_.b.row(row)[head];
    }
    for_slices(stretch.count, [&](auto at) KRAIT_INLINE_LAMBDA {
      at.set(gates.betas, times_sigmoid(splat(1), at.of(gates.betas)));
      if (shape_.vector_decay) return;
      at.set(gates.alphas, decay_over(softplus(at.of(gates.alphas)), splat(op_.a_log[head])));
    });
    return gates;
  }

  void advance(const Stretch& stretch, int member) const {
    const int dim = shape_.value_dim;
    const int column = outputs_.first + member * dim;
    const RecurrentHead state = head_of(stretch, member);
    const Gates gates = gates_of(stretch, key_head_ * group_ + member);
    state.project(probes_, 2 * stretch.count, projected_);
    for (int i = 0; i < stretch.count; ++i) {
      const int token = stretch.first_token + i;
      const int record = stretch.first_record + i;
      const auto weights = state.decay(record, gates.alphas[i]);

      float* recalled = projected_ + 2 * i * width_;
      state.complete(recalled, weights, overlaps(2 * i), record);
      convolution_.apply(token, {values_.first + member * dim, dim},
                         [&](auto at, Floats value) KRAIT_INLINE_LAMBDA {
                           at.set(state.delta(record),
                                  hn::Mul(splat(gates.betas[i]), hn::Sub(silu(value), at.of(recalled))));
                         });

      float* mixed = recalled + width_;
      state.complete(mixed, weights, overlaps(2 * i + 1), record + 1);
      normalize(mixed, op_.output_norm, dim, mixed);
      const float* z = op_.z.row(run_.first_row + token) + column;
      float* out = op_.output.row(run_.first_row + token) + column;
      for_slices(dim, [&](auto at) KRAIT_INLINE_LAMBDA {
        at.set(out,
               times_sigmoid(op_.sigmoid_gate ? at.of(mixed) : hn::Mul(at.of(mixed), at.of(z)), at.of(z)));
      });
    }
    if (stretch.folds) state.fold(keys_of(stretch));
  }

  const GatedDeltaOp& op_;
  const RecurrenceShape& shape_;
  const RowRun& run_;
  int key_head_;
  int group_;
  int length_;  // of a block
  int key_stride_;
  int width_;
  ChannelRange queries_;  // this task's columns
  ChannelRange keys_;
  ChannelRange outputs_;
  ChannelRange values_;
  SlotLayout slot_;
  CausalConvolution convolution_;
  float* probes_;     // [2 * length_][key_stride_]
  float* projected_;  // [2 * length_][width_], the state times each probe
  float* overlaps_;   // [2 * length_][kMaxRingLength], each probe times the block's keys
  float* scratch_;
  float* spares_;
};

void run_gated_delta(Context& context, const GatedDeltaOp& op) {
  // Heads vary slowest, so that each thread's run of tasks has its share of a long prompt.
  const int sequences = static_cast<int>(context.sequences.size());
  context.pool.run(sequences * op.shape.key_heads, [&](int task, int thread) HWY_ATTR {
    KeyHeadTask(op, context.sequences[task % sequences], task / sequences, context.own[thread]).run();
  });
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_gated_delta);
void gated_delta(Context& context, const GatedDeltaOp& op) {
  HWY_DYNAMIC_DISPATCH(run_gated_delta)(context, op);
}

}  // namespace krait::cpu
#endif
