#include "layers/projection.h"

namespace krait {

Projection::Projection(Inventory& inventory, const std::vector<LinearModule>& modules, int inputs,
                       Scratch destination, ProjectionOptions options)
    : squared_relu_(options.squared_relu) {
  std::vector<TensorPart> weights;
  std::vector<TensorPart> biases;
  bool scaled = false;
  for (const LinearModule& module : modules) {
    const int stored = module.stored_outputs > 0 ? module.stored_outputs : module.outputs;
    weights.push_back({module.name + ".weight", {stored, inputs}, module.first_output, module.outputs});
    biases.push_back({module.name + ".bias", {stored}, module.first_output, module.outputs});
    scaled = scaled || module.input_scale != 1 || module.output_scale != 1;
  }
  weights_ = &inventory.matrix(std::move(weights), options.role, options.gated);
  destination_ = &inventory.scratch(destination, weights_->shape.outputs);

  // Both scales are applied after the bias, which keeps the weights as they are stored.
  if (options.bias) {
    bias_ = &inventory.vector(std::move(biases), [modules](std::vector<float>& bias) {
      for (size_t at = 0; const LinearModule& module : modules) {
        for (int i = 0; i < module.outputs; ++i) bias[at++] /= module.input_scale;
      }
    });
  }
  if (scaled) {
    scales_ = &inventory.vector({}, [modules](std::vector<float>& scales) {
      for (const LinearModule& module : modules)
        scales.insert(scales.end(), module.outputs, module.input_scale * module.output_scale);
    });
  }
}

LinearOp Projection::operation(Rows input, const Norm& norm) const {
  return {.input = input,
          .norm = norm.get(),
          .weights = *weights_,
          .bias = bias_ != nullptr ? bias_->data : nullptr,
          .scales = scales_ != nullptr ? scales_->data : nullptr,
          .squared_relu = squared_relu_,
          .output = destination_->rows(input.count, weights_->shape.outputs)};
}

Rows Projection::apply(Device& device, Rows input, const Norm& norm) const {
  const LinearOp op = operation(input, norm);
  device.linear(op);
  return op.output;
}

void Projection::accumulate(Device& device, Rows input, const Norm& norm) const {
  LinearOp op = operation(input, norm);
  op.accumulate = true;
  device.linear(op);
}

}  // namespace krait
