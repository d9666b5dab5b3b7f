#pragma once

#include "layers/norm.h"
#include "ops/device.h"

namespace krait {

// A mixer or a feed-forward network.
class Layer {
 public:
  virtual ~Layer() = default;

  // Adds layer(norm(input)) to Scratch::kResidual.
  virtual void forward(Device& device, Rows input, const Norm& norm) const = 0;
};

}  // namespace krait
