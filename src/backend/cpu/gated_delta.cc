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

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

// One key head and its value heads, over one sequence's rows. A slot holds the convolution's window, and
// then for each key head its ring of keys followed by its value heads.
class KeyHeadTask {
 public:
  KeyHeadTask(const GatedDeltaOp& op, const RowRun& run, int key_head, Workspace& workspace)
      : op_(op),
        shape_(op.shape),
        run_(run),
        key_head_(key_head),
        group_(shape_.value_heads / shape_.key_heads),
        key_stride_(round_up(shape_.key_dim, kPanelWidth)),
        width_(round_up(shape_.value_dim, kPanelWidth)),
        slot_(reinterpret_cast<float*>(op.slots + run.sequence->state_slot * shape_.slot_bytes())),
        ring_keys_(slot_ + shape_.window_floats() + key_head * own_floats()),
        convolution_(op.input, run, op.convolution, shape_.taps, shape_.channels(), slot_),
        probes_(workspace.get<float>(2 * kRingLength * (key_stride_ + width_))),
        projected_(probes_ + 2 * kRingLength * key_stride_) {}

  void run() {
    const std::pair<int, int> channels[] = {{query_channel(), shape_.key_dim},
                                            {key_channel(), shape_.key_dim},
                                            {value_channel(key_head_ * group_), group_ * shape_.value_dim}};
    // These small pieces lie far apart, where no hardware prefetcher would find them.
    prefetch_row(0);
    for (const auto& [first, count] : channels) convolution_.prefetch_window(first, count);
    const int records = run_.first_position % kRingLength + 1;
    prefetch(ring_keys_, records * key_stride_);
    for (int member = 0; member < group_; ++member) prefetch(state_of(member).delta(0), records * width_);

    if (run_.sequence->starts_empty) {
      std::fill_n(ring_keys_, own_floats(), 0.0F);
      for (const auto& [first, count] : channels) convolution_.clear(first, count);
    }
    for (int token = 0; token < run_.count;) {
      const int record = (run_.first_position + token) % kRingLength;
      const int count = std::min(kRingLength - record, run_.count - token);
      for (int i = 0; i < count; ++i) prepare_probes(token + i, record + i, i);
      for (int member = 0; member < group_; ++member) advance(member, token, record, count);
      token += count;
    }
    for (const auto& [first, count] : channels) convolution_.remember(first, count);
  }

 private:
  size_t own_floats() const { return shape_.key_head_floats() + group_ * shape_.value_head_floats(); }
  int query_channel() const { return key_head_ * shape_.key_dim; }
  int key_channel() const { return shape_.keys_offset() + query_channel(); }
  int value_channel(int head) const { return shape_.values_offset() + head * shape_.value_dim; }

  RecurrentHead state_of(int member) const {
    return {ring_keys_ + shape_.key_head_floats() + member * shape_.value_head_floats(), ring_keys_,
            shape_.key_dim, shape_.value_dim};
  }

  HWY_INLINE void prefetch_row(int token) const {
    const float* input = op_.input.row(run_.first_row + token);
    const int first_value = key_head_ * group_ * shape_.value_dim;
    prefetch(input + query_channel(), shape_.key_dim);
    prefetch(input + key_channel(), shape_.key_dim);
    prefetch(input + shape_.values_offset() + first_value, group_ * shape_.value_dim);
    prefetch(input + shape_.channels() + first_value, group_ * shape_.value_dim);
    prefetch(op_.output.row(run_.first_row + token) + first_value, group_ * shape_.value_dim);
  }

  // Probes 2i and 2i + 1 are the key and the query of the i-th token at hand.
  void prepare_probes(int token, int record, int i) {
    const int dim = shape_.key_dim;
    if (token + kRingLength < run_.count) prefetch_row(token + kRingLength);
    float* key = probes_ + 2 * i * key_stride_;
    float* query = key + key_stride_;
    convolution_.apply(token, key_channel(), dim, key);
    convolution_.apply(token, query_channel(), dim, query);
    scale(key, 1 / std::sqrt(dot(key, key, dim) + kLengthEpsilon), dim, key);
    scale(query, 1 / std::sqrt((dot(query, query, dim) + kLengthEpsilon) * static_cast<float>(dim)), dim,
          query);
    std::copy_n(key, dim, ring_keys_ + record * key_stride_);
    for (int j = 0; j <= record; ++j) {
      overlaps_[2 * i][j] = dot(ring_keys_ + j * key_stride_, key, dim);
      overlaps_[2 * i + 1][j] = dot(ring_keys_ + j * key_stride_, query, dim);
    }
  }

  void advance(int member, int first_token, int first_record, int count) const {
    const int head = key_head_ * group_ + member;
    const int dim = shape_.value_dim;
    const RecurrentHead state = state_of(member);
    state.project(probes_, 2 * count, projected_);
    const float rate = std::exp(op_.a_log[head]);
    for (int i = 0; i < count; ++i) {
      const int row = run_.first_row + first_token + i;
      const int record = first_record + i;
      const float* gates = op_.gates.row(row) + head;
      const Floats beta = splat(1 / (1 + std::exp(-gates[0])));
      const auto weights =
          state.decay(record, std::exp(-rate * softplus(gates[shape_.value_heads] + op_.dt_bias[head])));

      float* recalled = projected_ + 2 * i * width_;
      float* delta = state.delta(record);
      state.complete(recalled, weights, overlaps_[2 * i], record);
      convolution_.apply(first_token + i, value_channel(head), dim, delta);
      for_slices(dim, [&](auto at)
                          HWY_ATTR { at.set(delta, hn::Mul(beta, hn::Sub(at.of(delta), at.of(recalled)))); });

      float* mixed = recalled + width_;
      state.complete(mixed, weights, overlaps_[2 * i + 1], record + 1);
      normalize(mixed, op_.output_norm, dim, mixed);
      const float* z = op_.input.row(row) + shape_.channels() + head * dim;
      float* out = op_.output.row(row) + head * dim;
      for_slices(dim,
                 [&](auto at) KRAIT_INLINE_LAMBDA { at.set(out, hn::Mul(at.of(mixed), silu(at.of(z)))); });

      if (record == kRingLength - 1) state.fold(weights);
    }
  }

  const GatedDeltaOp& op_;
  const GatedDeltaShape& shape_;
  const RowRun& run_;
  int key_head_;
  int group_;  // value heads for each key head
  int key_stride_;
  int width_;
  float* slot_;
  float* ring_keys_;  // [kRingLength][key_stride_]
  CausalConvolution convolution_;
  float* probes_;                                 // [2 * kRingLength][key_stride_]
  float* projected_;                              // [2 * kRingLength][width_], the state times each probe
  float overlaps_[2 * kRingLength][kRingLength];  // each probe times the ring's keys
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
