// The causal depthwise convolution before a recurrence.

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

// Over one sequence's rows of a step. The slot's window, [taps - 1][channels], keeps the input of position
// p in row p % (taps - 1). Threads may work on different channels at once.
class CausalConvolution {
 public:
  CausalConvolution(Rows input, const RowRun& run, const float* weights, int taps, int channels,
                    float* window)
      : input_(input), run_(run), weights_(weights), taps_(taps), channels_(channels), window_(window) {}

  // silu of the result for one token of the run, in `count` channels from `first` on.
  HWY_INLINE void apply(int token, int first, int count, float* out) const {
    std::array<const float*, kMaxConvolutionTaps> rows;
    for (int tap = 0; tap < taps_; ++tap) {
      const int source = token - (taps_ - 1) + tap;
      rows[tap] = (source >= 0 ? input_.row(run_.first_row + source) : window_row(source)) + first;
    }
    for_slices(count, [&](auto at) KRAIT_INLINE_LAMBDA {
      Floats sum = splat(0);
      for (int tap = 0; tap < taps_; ++tap)
        sum = hn::MulAdd(at.of(rows[tap]), at.of(weights_ + tap * channels_ + first), sum);
      at.set(out, silu(sum));
    });
  }

  HWY_INLINE void prefetch_window(int first, int count) const {
    for (int tap = 0; tap < taps_; ++tap) prefetch(weights_ + tap * channels_ + first, count);
    for (int row = 0; row < taps_ - 1; ++row) prefetch(window_ + row * channels_ + first, count);
  }

  void clear(int first, int count) const {
    for (int row = 0; row < taps_ - 1; ++row) std::fill_n(window_ + row * channels_ + first, count, 0.0F);
  }

  // After the run's last token.
  void remember(int first, int count) const {
    for (int token = std::max(0, run_.count - (taps_ - 1)); token < run_.count; ++token) {
      std::copy_n(input_.row(run_.first_row + token) + first, count, window_row(token) + first);
    }
  }

 private:
  float* window_row(int token) const {
    return window_ + (run_.first_position + token + taps_ - 1) % (taps_ - 1) * channels_;
  }

  Rows input_;
  const RowRun& run_;
  const float* weights_;  // [taps][channels]
  int taps_;
  int channels_;
  float* window_;
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
