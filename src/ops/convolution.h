#pragma once

#include <cstddef>

#include "ops/rows.h"
#include "ops/step.h"

namespace krait {

inline constexpr int kMaxConvolutionTaps = 16;

// A causal depthwise convolution: each channel is mixed with its own last taps - 1 values.
struct ConvolutionShape {
  int channels = 0;
  int taps = 0;
  int rollback = 0;  // the most tokens that can be taken back

  // What a slot keeps of earlier tokens, in whole cache lines.
  constexpr int window_rows() const { return taps > 1 ? taps - 1 + rollback : 0; }
  constexpr size_t window_floats() const {
    return round_up(static_cast<size_t>(window_rows()) * channels, kPanelWidth);
  }
  constexpr size_t window_bytes() const { return sizeof(float) * window_floats(); }
};

struct ConvolutionWeights {
  const float* taps = nullptr;  // [taps][channels], oldest first
  const float* bias = nullptr;  // [channels], or null
};

// LFM2's mixer between its projections: output = c * convolution(b * x).
struct ShortConvolutionOp {
  ConvolutionShape shape;
  Rows input;  // [b | c | x], which the operation may overwrite
  ConvolutionWeights convolution;
  Strided slots;  // window_bytes of each, laid out as the device likes
  Rows output;
};

}  // namespace krait
