#pragma once

#include <string>

#include "layers/inventory.h"

namespace krait {

struct NormStyle {
  float epsilon = 0;
  bool zero_centered = false;  // the checkpoint stores weight - 1
  float scale = 1;             // of the result
};

// The weights of an RMS norm. The operation that follows it applies it.
class Norm {
 public:
  Norm() = default;  // no norm at all
  Norm(Inventory& inventory, const std::string& module, int width, NormStyle style)
      : weight_(&inventory.vector({{module + ".weight", {width}}},
                                  [style](std::vector<float>& weights) {
                                    for (float& weight : weights)
                                      weight = (style.zero_centered ? 1 + weight : weight) * style.scale;
                                  })),
        epsilon_(style.epsilon) {}

  RmsNorm get() const { return {weight_ != nullptr ? weight_->data : nullptr, epsilon_}; }

 private:
  const WeightVector* weight_ = nullptr;
  float epsilon_ = 0;
};

}  // namespace krait
