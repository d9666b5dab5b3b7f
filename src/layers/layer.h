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

  // Keeps of the tokens what forward() would. A layer that can skip the rest of its work does.
  virtual void record(Device& device, Rows input, const Norm& norm) const { forward(device, input, norm); }
};

}  // namespace krait
