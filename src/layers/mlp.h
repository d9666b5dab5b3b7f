#pragma once

#include <string>

#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

// Of the modules within an MLP. With no gate it is down(relu(up(x))^2). If `gate` and `up` are the same
// module, it holds the gates and then the values.
struct MlpNames {
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

struct MlpConfig {
  int hidden = 0;
  int intermediate = 0;
  bool bias = false;
  MlpNames names;
  float gate_scale = 1;
  float output_scale = 1;
};

// down(silu(gate(x)) * up(x))
class Mlp final : public Layer {
 public:
  Mlp(Inventory& inventory, const std::string& module, const MlpConfig& config);

  void forward(Device& device, Rows input, const Norm& norm) const override {
    down_.accumulate(device, up_.apply(device, input, norm));
  }

  const Projection& up() const { return up_; }
  const Projection& down() const { return down_; }

 private:
  Projection up_;
  Projection down_;
};

}  // namespace krait
