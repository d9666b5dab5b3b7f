// The causal depthwise convolution, alone or before a recurrence.

// Included once for each instruction set.
#if defined(KRAIT_CONVOLUTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_CONVOLUTION_INL_H
#undef KRAIT_CONVOLUTION_INL_H
#else
#define KRAIT_CONVOLUTION_INL_H
#endif

#include <algorithm>
#include <array>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

struct ChannelRange {
  int first;
  int count;
};

// Over one sequence's rows of a step. The slot's window, [rows][channels], keeps the input of position
// p in row p % rows. Threads may work on different channels at once, or apply it to different tokens.
class CausalConvolution {
 public:
  CausalConvolution(ConvolutionShape shape, ConvolutionWeights weights, Rows input, const RowRun& run,
                    float* window)
      : taps_(shape.taps),
        channels_(shape.channels),
        rows_(shape.window_rows()),
        weights_(weights),
        input_(input),
        run_(run),
        window_(window) {}

  // Calls finish(slice, result) for one token of the run. Slices count from the range's first channel.
  template <class Finish>
  HWY_INLINE void apply(int token, ChannelRange range, const Finish& finish) const {
    const int first_tap = run_.sequence->starts_empty ? std::max(0, taps_ - 1 - token) : 0;
    std::array<const float*, kMaxConvolutionTaps> rows;
    for (int tap = first_tap; tap < taps_; ++tap) {
      const int source = token - (taps_ - 1) + tap;
      rows[tap] = (source >= 0 ? input_.row(run_.first_row + source) : window_row(source)) + range.first;
    }
    for_slices(range.count, [&](auto at) KRAIT_INLINE_LAMBDA {
      Floats sum = weights_.bias != nullptr ? at.of(weights_.bias + range.first) : splat(0);
      for (int tap = first_tap; tap < taps_; ++tap)
        sum = hn::MulAdd(at.of(rows[tap]), at.of(weights_.taps + tap * channels_ + range.first), sum);
      finish(at, sum);
    });
  }

  HWY_INLINE void apply_with_silu(int token, ChannelRange range, float* out) const {
    apply(token, range, [&](auto at, Floats result) KRAIT_INLINE_LAMBDA { at.set(out, silu(result)); });
  }

  // These small pieces lie far apart, where no hardware prefetcher would find them.
  HWY_INLINE void prefetch_window(ChannelRange range) const {
    const auto [first, count] = range;
    if (weights_.bias != nullptr) prefetch(weights_.bias + first, count);
    for (int tap = 0; tap < taps_; ++tap) prefetch(weights_.taps + tap * channels_ + first, count);
    for (int token = 1 - taps_; token < std::min(run_.count, rows_ + 1 - taps_); ++token)
      prefetch(window_row(token) + first, count);
  }

  HWY_INLINE void prefetch_input(int token, ChannelRange range) const {
    prefetch(input_.row(run_.first_row + token) + range.first, range.count);
  }

  // After the run's last token.
  void remember(ChannelRange range) const {
    for (int token = run_.count - rows_; token < run_.count; ++token) {
      float* kept = window_row(token) + range.first;
      if (token >= 0) {
        std::copy_n(input_.row(run_.first_row + token) + range.first, range.count, kept);
      } else if (run_.sequence->starts_empty) {
        std::fill_n(kept, range.count, 0.0F);
      }
    }
  }

 private:
  float* window_row(int token) const {
    return window_ + (run_.first_position + token + rows_) % rows_ * channels_;
  }

  int taps_;
  int channels_;
  int rows_;  // of the window
  ConvolutionWeights weights_;
  Rows input_;
  const RowRun& run_;
  float* window_;
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
