#pragma once

#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/plan.h"
#include "ops/convolution.h"

namespace krait::cuda {

inline constexpr int kUsualTaps = 4;

// One thread's channel of a causal convolution with at most kTaps taps. The slot's window, [rows][channels],
// keeps the input of position p in row p % rows. Only a run's first piece reads it, so that one writes it.
template <int kTaps>
class ConvolvedChannel {
 public:
  static_assert(kTaps <= kConvolvedTokens);

  // It reads nothing that an earlier kernel writes.
  KRAIT_DEVICE ConvolvedChannel(const ConvolutionShape& shape, const ConvolutionWeights& weights,
                                const RunPiece& piece, std::byte* slot, int channel)
      : shape_(shape),
        piece_(piece),
        window_(reinterpret_cast<float*>(slot) + channel),
        first_tap_(kTaps - shape.taps),
        bias_(weights.bias != nullptr ? weights.bias[channel] : 0) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
      taps_[tap] = tap >= first_tap_ ? weights.taps[(tap - first_tap_) * shape.channels + channel] : 0;
    if (is_first() && shape.taps > 1) cursor_ = piece.position % shape.window_rows();
  }

  KRAIT_DEVICE void prefetch_window() const {
    for (int age = 1; age < shape_.taps && is_first(); ++age) prefetch(kept(age));
  }

  // Calls emit(position, result) for each token of the piece. input(row) gives the channel in a step's row.
  KRAIT_DEVICE void apply(const auto& input, const auto& emit) const {
    const RunPlan& run = piece_.run;
    const int end = std::min(run.end(), piece_.position + kConvolvedTokens);
    float recent[kTaps - 1 + kBatch];
#pragma unroll
    for (int tap = 0; tap < kTaps - 1; ++tap) {
      const int age = kTaps - 1 - tap;
      recent[tap] = 0;
      if (tap >= first_tap_ && age <= piece_.position)
        recent[tap] = is_first() ? *kept(age) : input(run.row(piece_.position - age));
    }
    for (int first = piece_.position; first < end; first += kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= end) break;
        recent[kTaps - 1 + i] = input(run.row(first + i));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= end) break;
        float sum = bias_;
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          if (tap >= first_tap_) sum = fmaf(recent[i + tap], taps_[tap], sum);
        }
        emit(first + i, sum);
      }
      if (first + kBatch >= end) break;
#pragma unroll
      for (int tap = 0; tap < kTaps - 1; ++tap) recent[tap] = recent[tap + kBatch];
    }
    if (is_first() && shape_.taps > 1) remember(input);
  }

 private:
  static constexpr int kBatch = kTaps <= kUsualTaps ? 8 : 2;  // tokens whose loads are in flight together

  KRAIT_DEVICE bool is_first() const { return piece_.position == piece_.run.first_position; }

  KRAIT_DEVICE float* kept(int age) const {
    return window_ + (cursor_ - age + (age > cursor_ ? shape_.window_rows() : 0)) * shape_.channels;
  }

  KRAIT_DEVICE void remember(const auto& input) const {
    const int rows = shape_.window_rows();
    const int skipped = std::max(piece_.run.count - rows, 0);
    int cursor = skipped > 0 ? (cursor_ + skipped) % rows : cursor_;
#pragma unroll 1
    for (int token = skipped; token < piece_.run.count; ++token) {
      window_[cursor * shape_.channels] = input(piece_.run.first_row + token);
      cursor = cursor + 1 < rows ? cursor + 1 : 0;
    }
  }

  ConvolutionShape shape_;
  const RunPiece& piece_;
  float* window_;
  int first_tap_;
  int cursor_ = 0;  // the window's row for the run's first token
  float bias_;
  float taps_[kTaps];
};

}  // namespace krait::cuda
