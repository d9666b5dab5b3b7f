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
#include "backend/cpu/state_strip-inl.h"
#include "ops/slot_layout.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

inline constexpr int kTokensAhead = 8;  // whose rows a prefill fetches

// log(1 + e^x)
HWY_INLINE Floats softplus(Floats x) {
  const Floats small = exponential(hn::Neg(hn::Abs(x)));
  return hn::Add(hn::Max(x, splat(0)), hn::Log1p(kFloats, small));
}

// The alpha of a step of this length.
HWY_INLINE Floats decay_over(Floats step, Floats a_log) {
  return exponential(hn::Neg(hn::Mul(exponential(a_log), step)));
}

// The positions between two folds are a block. A stretch is the tokens of a run that lie in one.
struct Stretch {
  int block;  // its first position
  int first_token;
  int first_record;  // the first token's place in the block
  int count;
  bool folds;  // it fills the block, and either that is final or the run goes on

  Stretch(const RowRun& run, int length, int index)
      : block(run.first_position / length * length + index * length),
        first_token(std::max(0, block - run.first_position)),
        first_record(run.first_position + first_token - block),
        count(std::min(length - first_record, run.count - first_token)),
        folds(first_record + count == length &&
              (block + length <= run.sequence->final_end() || first_token + count < run.count)) {}

  static int count_in(const RowRun& run, int length) {
    return ceil_div(run.first_position % length + run.count, length);
  }
};

// The part of a block's records that a group of heads shares: keys, and alphas if those are vectors.
// A vector alpha is applied to the keys' side of every product, which leaves the heads a scalar alpha of 1.
class KeyBlock {
 public:
  KeyBlock(const RecurrenceShape& shape, float* memory)
      : dim_(shape.key_dim),
        stride_(shape.key_stride()),
        length_(shape.format.ring_length),
        vector_decay_(shape.vector_decay),
        keys_(memory) {}

  float* key(int record) const { return keys_ + record * stride_; }
  float* alpha(int record) const { return key(length_ + record); }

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

  // What a full block's fold needs.
  struct Folding {
    const float* keys;   // [length][stride], each with the vector alphas after it
    const float* alpha;  // the product of the vector alphas, or null
  };

  // With a vector decay it uses [length + 1][stride] of `scratch`.
  Folding folding(float* scratch) const {
    if (!vector_decay_) return {keys_, nullptr};
    float* product = scratch + length_ * stride_;
    std::fill_n(product, dim_, 1.0F);
    for (int j = length_ - 1; j >= 0; --j) {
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
  int length_;
  bool vector_decay_;
  float* keys_;  // [length][stride], and as many alphas
};

// One head during one block. With m records in it, and w_j the product of the alphas after record j,
//   S = w_-1 S0 + sum_j w_j d_j k_j^T,   so   S x = w_-1 S0 x + sum_j w_j (k_j . x) d_j.
// S0 x is a matrix product for all the block's tokens, and the fold is another. That is three multiply-adds
// for each element and token, and one write of the state in a block.
//
// A fold of tentative tokens goes to a spare state, which lasts for the run, and is done again when they are
// final. So a token's result is the same whether or not it was tentative.
class RecurrentHead {
 public:
  // In floats. One spare state serves one head; the rest serves any number.
  static size_t spare_floats(const RecurrenceShape& shape) {
    return shape.format.rollback > 0 ? (shape.state_bytes() + shape.value_ring_bytes()) / sizeof(float) : 0;
  }
  static size_t scratch_floats(const RecurrenceShape& shape) {
    const int length = shape.format.ring_length;
    return (length + shape.key_dim) * kPanelWidth + (length + 1) * shape.key_stride();
  }

  RecurrentHead(const SlotLayout& slot, int index, const RowRun& run, int block, float* spare, float* scratch)
      : shape_(slot.shape),
        slot_(slot),
        index_(index),
        run_(run),
        block_(block),
        length_(shape_.format.ring_length),
        width_(shape_.value_stride()),
        own_(slot.head(index)),
        spare_{shape_, reinterpret_cast<std::byte*>(spare)},
        scratch_(scratch),
        deltas_(own_.deltas() + block % shape_.ring_records() * width_),
        alphas_(own_.alphas() + block % shape_.ring_records()) {}

  // Call this on a run's first block, before any record is written. It folds the blocks that were tentative.
  HWY_NOINLINE void begin_run() const {
    if (run_.sequence->starts_empty) return own_.clear();
    for (int block = own_.folded(); block < block_; block += length_) {
      const RecurrentHead earlier(slot_, index_, run_, block, reinterpret_cast<float*>(spare_.memory),
                                  scratch_);
      earlier.fold({shape_, slot_.keys(index_ / shape_.group(), block)});
    }
  }

  void prefetch_through(int record) const {
    prefetch(deltas_, (record + 1) * width_);
    prefetch(alphas_);
  }

  // Deltas and the vectors below are `width` long: value_dim, padded with zeros.
  float* delta(int record) const { return deltas_ + record * width_; }

  // out[count][width] = S0 x for each of xs[count][key_stride].
  void project(const float* xs, int count, float* out) const {
    with_state_element(shape_.format.type, [&]<class T>() KRAIT_INLINE_LAMBDA {
      for (int column = 0; column < width_; column += kPanelWidth) {
        const StateStrip<T> state = strip<T>(block_, column);
        panel_product({xs, static_cast<size_t>(shape_.key_stride())}, count, state.elements, state.rows,
                      {out + column, static_cast<size_t>(width_)}, state.elements + state.rows * kPanelWidth);
        for (int row = 0; *state.scale != 1 && row < count; ++row)
          scale(out + row * width_ + column, *state.scale, kPanelWidth, out + row * width_ + column);
      }
    });
  }

  // The weights of S0 and of each record in the state, once a token has decayed it.
  struct Weights {
    float initial;
    float records[kMaxRingLength];
  };

  HWY_INLINE Weights decay(int record, float alpha) const {
    alphas_[record] = alpha;
    return weights_at(record);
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

  // Moves the full block into the state.
  HWY_NOINLINE void fold(const KeyBlock& keys) const {
    float* weighted = scratch_;  // [length][kPanelWidth]
    float* widened = weighted + length_ * kPanelWidth;
    const KeyBlock::Folding folding = keys.folding(widened + shape_.key_dim * kPanelWidth);
    const Weights weights = weights_at(length_ - 1);
    const int end = block_ + length_;
    with_state_element(shape_.format.type, [&]<class T>() KRAIT_INLINE_LAMBDA {
      for (int column = 0; column < width_; column += kPanelWidth) {
        for (int j = 0; j < length_; ++j)
          scale(delta(j) + column, weights.records[j], kPanelWidth, weighted + j * kPanelWidth);
        const StateStrip<T> before = strip<T>(block_, column);
        const StateStrip<T> after = strip<T>(end, column);
        float* sums = widened;
        if constexpr (hwy::IsSame<T, float>()) sums = after.elements;
        if (sums != static_cast<void*>(before.elements) || folding.alpha != nullptr)
          before.read(sums, folding.alpha);
        panel_product({folding.keys, 1, static_cast<size_t>(shape_.key_stride())}, shape_.key_dim, weighted,
                      length_, {sums, kPanelWidth, weights.initial}, weighted);
        after.write(sums, slot_.noise_site(index_, end), column);
      }
    });
    if (end <= run_.sequence->final_end()) own_.folded() = end;
  }

 private:
  HWY_INLINE Weights weights_at(int record) const {
    Weights weights;
    weights.initial = 1;
    for (int j = record; j >= 0; --j) {
      weights.records[j] = weights.initial;
      weights.initial *= alphas_[j];
    }
    return weights;
  }

  // Of the state that holds the tokens before `position`.
  template <class T>
  HWY_INLINE StateStrip<T> strip(int position, int column) const {
    const HeadLayout& head = position <= run_.sequence->final_end() ? own_ : spare_;
    return {head.strip<T>(column), head.scales() + column / kPanelWidth, shape_.key_dim};
  }

  const RecurrenceShape& shape_;
  const SlotLayout& slot_;
  int index_;  // among the value heads
  const RowRun& run_;
  int block_;
  int length_;
  int width_;
  HeadLayout own_;
  HeadLayout spare_;
  float* scratch_;
  float* deltas_;  // [length][width]
  float* alphas_;  // [length]
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
