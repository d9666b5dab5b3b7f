#pragma once

#include <string>

#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

// down(silu(gate(x)) * up(x))
class Mlp final : public Layer {
 public:
  Mlp(Inventory& inventory, const std::string& module, int hidden, int intermediate, bool bias)
      : gate_up_(inventory, {{module + ".gate_proj", intermediate}, {module + ".up_proj", intermediate}},
                 hidden, Scratch::kProjected, {.bias = bias, .gated = true}),
        down_(inventory, {{module + ".down_proj", hidden}}, intermediate, Scratch::kResidual,
              {.bias = bias}) {}

  void forward(Device& device, Rows input, const Norm& norm) const override {
    down_.accumulate(device, gate_up_.apply(device, input, norm));
  }

 private:
  Projection gate_up_;
  Projection down_;
};

}  // namespace krait
