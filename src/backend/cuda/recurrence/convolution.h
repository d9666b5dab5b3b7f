#pragma once

#include <algorithm>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/plan.h"
#include "ops/convolution.h"

namespace krait::cuda {

// The usual convolution has few taps, and channels that are aligned in fours. The other kind takes any.
struct UsualConvolution {
  static constexpr int kTaps = 4;
  static constexpr int kWidth = 4;  // channels of a thread
  static constexpr int kBatch = 8;  // tokens whose loads are in flight together
};
struct AnyConvolution {
  static constexpr int kTaps = kMaxConvolutionTaps;
  static constexpr int kWidth = 1;
  static constexpr int kBatch = 4;
};

// One thread's channels of a causal convolution. The slot's window, [rows][channels], keeps the input of
// position p in row p % rows. Only a run's first piece reads it, so that one writes it.
template <class Kind>
class ConvolvedChannels {
  static constexpr int kTaps = Kind::kTaps;
  static constexpr int kBatch = Kind::kBatch;
  static_assert(kTaps <= kConvolvedTokens);

 public:
  using Floats = Pack<float, Kind::kWidth>;

  // It reads nothing that an earlier kernel writes.
  KRAIT_DEVICE ConvolvedChannels(const ConvolutionShape& shape, const ConvolutionWeights& weights,
                                 const RunPiece& piece, std::byte* slot, int channel)
      : shape_(shape),
        piece_(piece),
        window_(reinterpret_cast<float*>(slot) + channel),
        first_tap_(kTaps - shape.taps),
        bias_(weights.bias != nullptr ? load_as<Floats>(weights.bias + channel) : Floats{}) {
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (tap >= first_tap_)
        taps_[tap] = load_as<Floats>(weights.taps + (tap - first_tap_) * shape.channels + channel);
    }
    if (!is_first() || shape.taps == 1) return;
    cursor_ = piece.position % shape.window_rows();
#pragma unroll 1
    for (int age = 1; age < shape_.taps; ++age) prefetch(kept(age));
  }

  // Calls emit(position, results) for each token of the piece. input(row) gives the channels in a step's row.
  KRAIT_DEVICE void apply(const auto& input, const auto& emit) const {
    const RunPlan& run = piece_.run;
    const int end = std::min(run.end(), piece_.position + kConvolvedTokens);
    Floats recent[kTaps - 1 + kBatch] = {};
#pragma unroll
    for (int tap = 0; tap < kTaps - 1; ++tap) {
      const int age = kTaps - 1 - tap;
      if (tap >= first_tap_ && age <= piece_.position)
        recent[tap] = is_first() ? load_as<Floats>(kept(age)) : input(run.row(piece_.position - age));
    }
    for (int first = piece_.position;; first += kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) recent[kTaps - 1 + i] = input(run.row(first + i));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= end) break;
        emit(first + i, convolved(recent + i));
      }
      if (first + kBatch >= end) break;
#pragma unroll
      for (int tap = 0; tap < kTaps - 1; ++tap) recent[tap] = recent[tap + kBatch];
    }
    if (is_first() && shape_.taps > 1) remember(input);
  }

 private:
  KRAIT_DEVICE bool is_first() const { return piece_.position == piece_.run.first_position; }

  KRAIT_DEVICE float* kept(int age) const {
    return window_ + (cursor_ - age + (age > cursor_ ? shape_.window_rows() : 0)) * shape_.channels;
  }

  KRAIT_DEVICE Floats convolved(const Floats* inputs) const {
    Floats sums = bias_;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
      for (int e = 0; e < Kind::kWidth; ++e) {
        if (tap >= first_tap_) sums[e] = fmaf(inputs[tap][e], taps_[tap][e], sums[e]);
      }
    }
    return sums;
  }

  KRAIT_DEVICE void remember(const auto& input) const {
    const int rows = shape_.window_rows();
    const int skipped = std::max(piece_.run.count - rows, 0);
    int cursor = skipped > 0 ? (cursor_ + skipped) % rows : cursor_;
#pragma unroll 1
    for (int token = skipped; token < piece_.run.count; ++token) {
      store_as(input(piece_.run.first_row + token), window_ + cursor * shape_.channels);
      cursor = cursor + 1 < rows ? cursor + 1 : 0;
    }
  }

  ConvolutionShape shape_;
  const RunPiece& piece_;
  float* window_;
  int first_tap_;
  int cursor_ = 0;  // the window's row for the run's first token
  Floats bias_;
  Floats taps_[kTaps] = {};
};

}  // namespace krait::cuda
