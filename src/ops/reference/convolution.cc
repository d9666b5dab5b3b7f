#include "ops/reference/operations.h"

namespace krait::reference {

// The window holds the last inputs, oldest first.
Vector convolve(ConvolutionShape shape, ConvolutionWeights weights, const float* input, float* window) {
  std::vector<float> recent(window, window + (shape.taps - 1) * shape.channels);
  recent.insert(recent.end(), input, input + shape.channels);
  std::copy(recent.begin() + shape.channels, recent.end(), window);
  Vector out(shape.channels);
  if (weights.bias != nullptr) out.assign(weights.bias, weights.bias + shape.channels);
  for (size_t i = 0; i < recent.size(); ++i) out[i % shape.channels] += recent[i] * weights.taps[i];
  return out;
}

void advance_short_convolution(const ShortConvolutionOp& op, float* slot, int row) {
  const int channels = op.shape.channels;
  const float* b = op.input.row(row);
  const float* c = b + channels;
  std::vector<float> gated(channels);
  std::transform(b, c, c + channels, gated.begin(), std::multiplies());
  const Vector mixed = convolve(op.shape, op.convolution, gated.data(), slot);
  for (int i = 0; i < channels; ++i) op.output.row(row)[i] = static_cast<float>(c[i] * mixed[i]);
}

}  // namespace krait::reference
