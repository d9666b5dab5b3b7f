#pragma once

#include <string>

#include "layers/convolution.h"
#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

// LFM2's mixer: a gated convolution over the last few tokens, as wide as the residual stream.
class ShortConvolution final : public Layer {
 public:
  ShortConvolution(Inventory& inventory, const std::string& module, ConvolutionShape shape, bool bias);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  ConvolutionShape shape_;
  Projection in_;
  Projection out_;
  Convolution convolution_;
  const SlotPool* slots_;
  const Pool* mixed_;
};

}  // namespace krait
