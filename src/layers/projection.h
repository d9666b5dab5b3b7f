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
  // The module computes output_scale * (weight * (input_scale * x) + bias).
  float input_scale = 1;
  float output_scale = 1;
  // If set, the stored module has this many outputs, and ours are those from `first_output` on.
  int stored_outputs = 0;
  int first_output = 0;
};

struct ProjectionOptions {
  bool bias = false;
  bool gated = false;  // two modules: silu(first) * second
  bool squared_relu = false;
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
  void accumulate(Device& device, Rows input, const Norm& norm = {}) const;
  // For a caller that sets more of the operation, or runs several together.
  LinearOp operation(Rows input, const Norm& norm) const;

 private:
  const Matrix* weights_;
  const WeightVector* bias_ = nullptr;
  const WeightVector* scales_ = nullptr;
  bool squared_relu_;
  const Pool* destination_;
};

}  // namespace krait
