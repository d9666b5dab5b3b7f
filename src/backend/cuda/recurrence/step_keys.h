#pragma once

#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/step_memory.h"

namespace krait::cuda {

// The positions between two folds, from `start`. The first `old` records come from earlier steps.
struct RingBlock {
  int start;
  int cursor;  // start % ring_records
  int old;
  int filled;
  bool is_in_ring;  // whether the slot has all its keys and alphas
};

// Where prepare_tokens left a column of a record that the ring holds, or held before this step.
KRAIT_DEVICE const float* find_record(const Recurrence& op, const RunPlan& run, const RingBlock& block,
                                      int record, const float* in_ring, int column, int old_column) {
  if (block.is_in_ring) return in_ring;
  const int position = block.start + record;
  if (position >= run.first_position) return op.stepped_token(run, position) + column;
  if (position + op.ring_records >= run.end()) return in_ring;
  const int replacing = run.end() - 1 - (run.end() - 1 - position) % op.ring_records;
  return replacing >= run.chunks_end ? op.stepped_token(run, replacing) + old_column : in_ring;
}

// The side of the recurrence that a block's strips share. A token's probes are the vectors x for which it
// needs S x: its query, and before that for the delta rule its key. Vector alphas are applied on this side,
// which leaves the strips an alpha of 1.
class StepKeys {
 public:
  KRAIT_DEVICE StepKeys(const Recurrence& op, const StepMemory& memory, const RunPlan& run, int key_head)
      : op_(op), memory_(memory), run_(run), key_head_(key_head), stride_(op.shape.key_stride()) {}

  KRAIT_DEVICE static float* keys() { return shared_memory<float>(); }
  KRAIT_DEVICE float* alphas() const { return keys() + memory_.key_alphas; }
  KRAIT_DEVICE float* probe(int index) const { return keys() + memory_.probes + index * stride_; }
  // k_j . x for each record j up to the probe's own, with the vector alphas between them, and then x . x.
  KRAIT_DEVICE float* overlaps(int index) const {
    return keys() + memory_.overlaps + index * (op_.shape.format.ring_length + 1);
  }
  KRAIT_DEVICE int probe_shift() const { return op_.delta_rule ? 1 : 0; }  // log2 of a token's probes

  KRAIT_DEVICE void prefetch_records(const RingBlock& block) const {
    for (int i = thread_index() * kPanelWidth; i < block.old * stride_; i += kStepThreads * kPanelWidth) {
      prefetch(ring(block.cursor) + i);
      if (op_.shape.vector_decay) prefetch(ring(op_.ring_records + block.cursor) + i);
    }
  }

  KRAIT_DEVICE void start_loading_records(const RingBlock& block) const {
    if (block.is_in_ring) {
      const float* kept = ring(block.cursor);
#pragma unroll 1
      for (int i = 4 * thread_index(); i < block.filled * stride_; i += 4 * kStepThreads) {
        copy_async(keys() + i, kept + i);
        if (op_.shape.vector_decay) copy_async(alphas() + i, kept + op_.ring_records * stride_ + i);
      }
      return;
    }
    const PreparedColumns& columns = op_.columns;
    const int first = key_head_ * stride_;
#pragma unroll 1
    for (int record = warp_index(); record < block.filled; record += kStepWarps) {
      const float* kept = ring(block.cursor + record);
      copy_row(find_record(op_, run_, block, record, kept, columns.keys + first, columns.old_keys + first),
               keys() + record * stride_);
      if (!op_.shape.vector_decay) continue;
      copy_row(find_record(op_, run_, block, record, kept + op_.ring_records * stride_,
                           columns.alphas + first, columns.old_alphas + first),
               alphas() + record * stride_);
    }
  }

  KRAIT_DEVICE void start_loading_queries(int position, int count) const {
    static_assert(kTokensAtOnce == kStepWarps);
    if (const int token = kStepWarps - 1 - warp_index(); token < count)
      copy_row(op_.stepped_token(run_, position + token) + key_head_ * stride_, query(token));
  }

  // Finds the probes and overlaps of `count` tokens from a record on. A team of lanes takes each product.
  KRAIT_DEVICE void meet(int first_record, int count) const {
    constexpr int kTeam = 8;
    const int probes = count << probe_shift();
    const int shift = probes > 4 ? 3 : probes > 2 ? 2 : probes - 1;  // log2 of the probes, rounded up
    // Job -1 of a probe decays it to meet the state, job j is record j, and the last is its square.
    const int jobs = (first_record + count + 2) << shift;
#pragma unroll 1
    for (int first = warp_index() * (kWarpSize / kTeam); first < jobs; first += kStepThreads / kTeam) {
      const int job = first + lane_index() / kTeam;
      const int index = job & ((1 << shift) - 1);
      const int other = (job >> shift) - 1;
      const int token = index >> probe_shift();
      const int record = first_record + token;
      const bool works = index < probes && other <= record + 1;
      const float* own = op_.delta_rule && index % 2 == 0 ? keys() + record * stride_ : query(token);
      const float* partner = other > record || other < 0 ? own : keys() + other * stride_;
      float sum = 0;
      for (int i = lane_index() % kTeam * 4; i < stride_ && works; i += kTeam * 4) {
        auto x = load_as<Float4>(own + i);
        const auto y = load_as<Float4>(partner + i);
        if (op_.shape.vector_decay) decay(x, i, other + 1, record);
        if (other < 0) store_as(x, probe(index) + i);
#pragma unroll
        for (int e = 0; e < 4; ++e) sum = fmaf(x[e], y[e], sum);
      }
      sum = warp_sum<kTeam>(sum);
      if (works && other >= 0 && lane_index() % kTeam == 0) overlaps(index)[other] = sum;
    }
  }

  // Gives each key of a full ring the vector alphas after it, and leaves their product in the first's place.
  KRAIT_DEVICE void decay_for_fold() const {
    for (int i = thread_index(); i < stride_; i += kStepThreads) {
      float product = 1;
      for (int record = op_.shape.format.ring_length - 1; record >= 0; --record) {
        keys()[record * stride_ + i] *= product;
        product *= alphas()[record * stride_ + i];
      }
      alphas()[i] = product;
    }
  }

 private:
  KRAIT_DEVICE float* query(int token) const { return keys() + memory_.queries + token * stride_; }
  KRAIT_DEVICE const float* ring(int row) const {
    return reinterpret_cast<const float*>(op_.parts.key_ring(run_.slot, key_head_)) + row * stride_;
  }

  KRAIT_DEVICE void copy_row(const float* from, float* to) const {
#pragma unroll 1
    for (int i = 4 * lane_index(); i < stride_; i += 4 * kWarpSize) copy_async(to + i, from + i);
  }

  KRAIT_DEVICE void decay(Float4& x, int element, int first_record, int last_record) const {
    for (int record = last_record; record >= first_record; --record) {
      const auto alpha = load_as<Float4>(alphas() + record * stride_ + element);
#pragma unroll
      for (int e = 0; e < 4; ++e) x[e] *= alpha[e];
    }
  }

  const Recurrence& op_;
  const StepMemory& memory_;
  const RunPlan& run_;
  int key_head_;
  int stride_;
};

}  // namespace krait::cuda
