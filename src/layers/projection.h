#pragma once

#include <string>
#include <vector>

#include "layers/inventory.h"
#include "layers/norm.h"
#include "ops/device.h"

namespace krait {

struct LinearModule {
  std::string name;  // less ".weight" and ".bias"
  int outputs = 0;
};

struct ProjectionOptions {
  bool bias = false;
  bool gated = false;  // two modules: silu(first) * second
  MatrixRole role = MatrixRole::kProjection;
};

// Linear modules that read the same input, run as one product.
class Projection {
 public:
  Projection(Inventory& inventory, const std::vector<LinearModule>& modules, int inputs, Scratch destination,
             ProjectionOptions options = {});

  // The result lies in the destination until another projection overwrites it.
  Rows apply(Device& device, Rows input, const Norm& norm) const;
  // For a projection into Scratch::kResidual.
  void accumulate(Device& device, Rows input) const;

 private:
  Rows run(Device& device, Rows input, RmsNorm norm, bool accumulate) const;

  const Matrix* weights_;
  const WeightVector* bias_ = nullptr;
  const Pool* destination_;
};

}  // namespace krait
