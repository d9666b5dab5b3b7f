// The recurrence S' = S diag(alpha) + d k^T of one head, held as a state and a ring of later records.

// Included once for each instruction set.
#if defined(KRAIT_RECURRENCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_RECURRENCE_INL_H
#undef KRAIT_RECURRENCE_INL_H
#else
#define KRAIT_RECURRENCE_INL_H
#endif

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "backend/cpu/panel_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// log(1 + e^x)
HWY_INLINE Floats softplus(Floats x) {
  const Floats small = exponential(hn::Neg(hn::Abs(x)));
  return hn::Add(hn::Max(x, splat(0)), hn::Log1p(kFloats, small));
}

// The alpha of a step of this length.
HWY_INLINE Floats decay_over(Floats step, Floats a_log) {
  return exponential(hn::Neg(hn::Mul(exponential(a_log), step)));
}

// The tokens of a run that lie between two folds.
struct Stretch {
  int first_token;
  int first_record;  // the first token's place in the ring
  int count;

  Stretch(const RowRun& run, int index)
      : first_token(std::max(0, index * kRingLength - run.first_position % kRingLength)),
        first_record((run.first_position + first_token) % kRingLength),
        count(std::min(kRingLength - first_record, run.count - first_token)) {}

  static int count_in(const RowRun& run) {
    return ceil_div(run.first_position % kRingLength + run.count, kRingLength);
  }
  bool fills_ring() const { return first_record + count == kRingLength; }
};

// The part of the records that a group of heads shares: keys, and alphas if those are vectors.
// A vector alpha is applied to the keys' side of every product, which leaves the heads a scalar alpha of 1.
class KeyRing {
 public:
  KeyRing(const RecurrenceShape& shape, float* memory)
      : dim_(shape.key_dim),
        stride_(round_up(dim_, kPanelWidth)),
        vector_decay_(shape.vector_decay),
        keys_(memory) {}

  float* key(int record) const { return keys_ + record * stride_; }
  float* alpha(int record) const { return key(kRingLength + record); }

  void prefetch_through(int record) const {
    prefetch(key(0), (record + 1) * stride_);
    if (vector_decay_) prefetch(alpha(0), (record + 1) * stride_);
  }

  // overlaps[j] = k_j . x up to x's own record, with the vector alphas after j. Leaves x decayed by all of
  // them, ready to meet S0.
  HWY_INLINE void meet(float* x, int record, float* overlaps) const {
    for (int j = record; j >= 0; --j) {
      overlaps[j] = dot(key(j), x, dim_);
      if (vector_decay_) multiply(x, alpha(j), x);
    }
  }

  // What a full ring's fold needs.
  struct Folding {
    const float* keys;   // [kRingLength][stride], each with the vector alphas after it
    const float* alpha;  // the product of the vector alphas, or null
  };

  // With a vector decay it uses [kRingLength + 1][stride] of `scratch`.
  Folding folding(float* scratch) const {
    if (!vector_decay_) return {keys_, nullptr};
    float* product = scratch + kRingLength * stride_;
    std::fill_n(product, dim_, 1.0F);
    for (int j = kRingLength - 1; j >= 0; --j) {
      multiply(key(j), product, scratch + j * stride_);
      multiply(alpha(j), product, product);
    }
    return {scratch, product};
  }

 private:
  HWY_INLINE void multiply(const float* a, const float* b, float* out) const {
    for_slices(dim_, [&](auto at) KRAIT_INLINE_LAMBDA { at.set(out, hn::Mul(at.of(a), at.of(b))); });
  }

  int dim_;
  int stride_;
  bool vector_decay_;
  float* keys_;  // [kRingLength][stride], and as many alphas
};

// With m records in the ring, and w_j the product of the alphas after record j,
//   S = w_-1 S0 + sum_j w_j d_j k_j^T,   so   S x = w_-1 S0 x + sum_j w_j (k_j . x) d_j.
// S0 x is a matrix product for all the tokens up to the next fold, and the fold is another. That is three
// multiply-adds for each element and token, and one write of the state in kRingLength tokens.
class RecurrentHead {
 public:
  RecurrentHead(const RecurrenceShape& shape, float* memory)
      : key_dim_(shape.key_dim),
        key_stride_(round_up(key_dim_, kPanelWidth)),
        width_(round_up(shape.value_dim, kPanelWidth)),
        state_(memory),
        deltas_(state_ + key_dim_ * width_),
        alphas_(deltas_ + kRingLength * width_) {}

  // Deltas and the vectors below are `width` long: value_dim, padded with zeros.
  float* delta(int record) const { return deltas_ + record * width_; }

  void clear() const { std::fill(state_, alphas_ + kRingLength, 0.0F); }

  void prefetch_through(int record) const {
    prefetch(deltas_, (record + 1) * width_);
    prefetch(alphas_);
  }

  // out[count][width] = S0 x for each of xs[count][key_stride].
  void project(const float* xs, int count, float* out) const {
    for (int column = 0; column < width_; column += kPanelWidth) {
      panel_product({xs, key_stride_}, count, strip(column), key_dim_,
                    {out + column, static_cast<size_t>(width_)}, strip(column + kPanelWidth));
    }
  }

  // The weights of S0 and of each record in the state, once token `record` has decayed it.
  struct Weights {
    float initial;
    float records[kRingLength];
  };

  Weights decay(int record, float alpha) const {
    alphas_[record] = alpha;
    Weights weights{.initial = 1};
    for (int j = record; j >= 0; --j) {
      weights.records[j] = weights.initial;
      weights.initial *= alphas_[j];
    }
    return weights;
  }

  // Turns S0 x into S x over the first `records`, given overlaps[j] = k_j . x.
  HWY_INLINE void complete(float* projected, const Weights& weights, const float* overlaps,
                           int records) const {
    for (int column = 0; column < width_; column += kPanelWidth) {
      Floats sums[kPanelVectors];
      HWY_UNROLL(8)
      for (int v = 0; v < kPanelVectors; ++v)
        sums[v] = hn::Mul(load(projected + column + v * kLanes), splat(weights.initial));
      for (int j = 0; j < records; ++j) {
        const Floats factor = splat(weights.records[j] * overlaps[j]);
        HWY_UNROLL(8)
        for (int v = 0; v < kPanelVectors; ++v)
          sums[v] = hn::MulAdd(load(delta(j) + column + v * kLanes), factor, sums[v]);
      }
      HWY_UNROLL(8)
      for (int v = 0; v < kPanelVectors; ++v) store(sums[v], projected + column + v * kLanes);
    }
  }

  // Moves a full ring into S0. The weights are those of its last record.
  void fold(const Weights& weights, KeyRing::Folding ring) const {
    HWY_ALIGN_MAX float weighted[kRingLength][kPanelWidth];
    for (int column = 0; column < width_; column += kPanelWidth) {
      for (int j = 0; j < kRingLength; ++j)
        scale(delta(j) + column, weights.records[j], kPanelWidth, weighted[j]);
      for (int k = 0; k < key_dim_ && ring.alpha != nullptr; ++k) {
        float* row = strip(column) + k * kPanelWidth;
        scale(row, ring.alpha[k], kPanelWidth, row);
      }
      panel_product({ring.keys, 1, key_stride_}, key_dim_, &weighted[0][0], kRingLength,
                    {strip(column), kPanelWidth, weights.initial}, &weighted[0][0]);
    }
  }

 private:
  float* strip(int column) const { return state_ + column * key_dim_; }

  int key_dim_;
  size_t key_stride_;
  int width_;
  float* state_;   // S0 as panels, [width / kPanelWidth][key_dim][kPanelWidth]
  float* deltas_;  // [kRingLength][width]
  float* alphas_;  // [kRingLength]
};

// One sequence's slot: the convolution's window, and then for each key head its ring and its value heads.
class RecurrentSlot {
 public:
  RecurrentSlot(const RecurrenceShape& shape, std::byte* slots, const RowRun& run)
      : shape_(shape),
        window_(reinterpret_cast<float*>(slots + run.sequence->state_slot * shape.slot_bytes())) {}

  float* window() const { return window_; }
  KeyRing ring(int key_head) const { return {shape_, start_of(key_head)}; }
  RecurrentHead head(int key_head, int member) const {
    return {shape_, start_of(key_head) + shape_.key_head_floats() + member * shape_.value_head_floats()};
  }

  // Empties the ring that a run starts with.
  void clear_ring(int key_head) const { std::fill_n(start_of(key_head), shape_.key_head_floats(), 0.0F); }

 private:
  float* start_of(int key_head) const {
    return window_ + shape_.convolution().window_floats() +
           key_head * (shape_.key_head_floats() + shape_.group() * shape_.value_head_floats());
  }

  const RecurrenceShape& shape_;
  float* window_;
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
