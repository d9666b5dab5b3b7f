// The recurrence S' = alpha S + d k^T of one head, held as a state and a ring of later records.

// Included once for each instruction set.
#if defined(KRAIT_RECURRENCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_RECURRENCE_INL_H
#undef KRAIT_RECURRENCE_INL_H
#else
#define KRAIT_RECURRENCE_INL_H
#endif

#include "backend/cpu/panel_product-inl.h"
#include "ops/gated_delta.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// With m records in the ring, and w_j the product of the alphas after record j,
//   S = w_-1 S0 + sum_j w_j d_j k_j^T,   so   S x = w_-1 S0 x + sum_j w_j (k_j . x) d_j.
// S0 x is a matrix product for all the tokens up to the next fold, and the fold is another. That is three
// multiply-adds for each element and token, and one write of the state in kRingLength tokens.
class RecurrentHead {
 public:
  // `keys` is the ring's [kRingLength][key_stride], which heads may share.
  RecurrentHead(float* memory, const float* keys, int key_dim, int value_dim)
      : key_dim_(key_dim),
        key_stride_(round_up(key_dim, kPanelWidth)),
        width_(round_up(value_dim, kPanelWidth)),
        keys_(keys),
        state_(memory),
        deltas_(state_ + key_dim * width_),
        alphas_(deltas_ + kRingLength * width_) {}

  // Of a delta, and of the vectors below: value_dim, padded with zeros.
  int width() const { return width_; }
  float* delta(int record) const { return deltas_ + record * width_; }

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
  void fold(const Weights& weights) const {
    HWY_ALIGN_MAX float weighted[kRingLength][kPanelWidth];
    for (int column = 0; column < width_; column += kPanelWidth) {
      for (int j = 0; j < kRingLength; ++j)
        scale(delta(j) + column, weights.records[j], kPanelWidth, weighted[j]);
      panel_product({keys_, 1, key_stride_}, key_dim_, &weighted[0][0], kRingLength,
                    {strip(column), kPanelWidth, weights.initial}, &weighted[0][0]);
    }
  }

 private:
  float* strip(int column) const { return state_ + column * key_dim_; }

  int key_dim_;
  size_t key_stride_;
  int width_;
  const float* keys_;
  float* state_;   // S0 as panels, [width / kPanelWidth][key_dim][kPanelWidth]
  float* deltas_;  // [kRingLength][width]
  float* alphas_;  // [kRingLength]
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
