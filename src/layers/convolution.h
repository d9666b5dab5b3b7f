#pragma once

#include <string>
#include <vector>

#include "layers/inventory.h"
#include "ops/convolution.h"

namespace krait {

// The weights of a causal convolution. The mixer that it belongs to applies it.
class Convolution {
 public:
  // The modules share the channels equally.
  Convolution(Inventory& inventory, const std::vector<std::string>& modules, ConvolutionShape shape,
              bool bias = false);

  ConvolutionWeights get() const { return {taps_->data, bias_ != nullptr ? bias_->data : nullptr}; }

 private:
  const WeightVector* taps_;
  const WeightVector* bias_ = nullptr;
};

}  // namespace krait
