#include "layers/projection.h"

namespace krait {

Projection::Projection(Inventory& inventory, const std::vector<LinearModule>& modules, int inputs,
                       Scratch destination, ProjectionOptions options) {
  std::vector<TensorName> weights;
  std::vector<TensorName> biases;
  for (const auto& [name, outputs] : modules) {
    weights.push_back({name + ".weight", {outputs, inputs}});
    biases.push_back({name + ".bias", {outputs}});
  }
  weights_ = &inventory.matrix(std::move(weights), options.role, options.gated);
  if (options.bias) bias_ = &inventory.vector(std::move(biases));
  destination_ = &inventory.scratch(destination, weights_->shape.outputs);
}

Rows Projection::apply(Device& device, Rows input, const Norm& norm) const {
  return run(device, input, norm.get(), false);
}

void Projection::accumulate(Device& device, Rows input) const { run(device, input, {}, true); }

Rows Projection::run(Device& device, Rows input, RmsNorm norm, bool accumulate) const {
  const Rows output = destination_->rows(input.count, weights_->shape.outputs);
  device.linear({.input = input,
                 .norm = norm,
                 .weights = *weights_,
                 .bias = bias_ != nullptr ? bias_->data : nullptr,
                 .output = output,
                 .accumulate = accumulate});
  return output;
}

}  // namespace krait
