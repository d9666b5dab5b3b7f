#include "layers/gated_delta.h"

#include <numeric>

namespace krait {
namespace {

// Checkpoints hold [channels][1][taps]; the operation wants [taps][channels].
const WeightVector& convolution_weights(Inventory& inventory, const std::string& module, int channels,
                                        int taps) {
  return inventory.vector({{module + ".weight", {channels, 1, taps}}}, [=](std::vector<float>& weights) {
    const std::vector<float> stored = weights;
    for (int channel = 0; channel < channels; ++channel) {
      for (int tap = 0; tap < taps; ++tap) weights[tap * channels + channel] = stored[channel * taps + tap];
    }
  });
}

// The rows of a module that holds, for each key head in turn, pieces of the given widths: all the first
// pieces, then all the second, and so on.
std::vector<LinearModule> regrouped(const std::string& name, int key_heads, const std::vector<int>& widths) {
  const int per_head = std::reduce(widths.begin(), widths.end());
  std::vector<LinearModule> pieces;
  for (int offset = 0; const int width : widths) {
    for (int head = 0; head < key_heads; ++head) {
      pieces.push_back({.name = name,
                        .outputs = width,
                        .stored_outputs = key_heads * per_head,
                        .first_output = head * per_head + offset});
    }
    offset += width;
  }
  return pieces;
}

std::vector<LinearModule> input_modules(const std::string& module, const GatedDeltaConfig& config) {
  const GatedDeltaShape& shape = config.shape;
  if (!config.stored_by_key_head)
    return {{module + ".in_proj_qkv", shape.channels()}, {module + ".in_proj_z", shape.output_width()}};
  const int values = shape.output_width() / shape.key_heads;
  return regrouped(module + ".in_proj_qkvz", shape.key_heads, {shape.key_dim, shape.key_dim, values, values});
}

std::vector<LinearModule> gate_modules(const std::string& module, const GatedDeltaConfig& config) {
  const GatedDeltaShape& shape = config.shape;
  if (!config.stored_by_key_head)
    return {{module + ".in_proj_b", shape.value_heads}, {module + ".in_proj_a", shape.value_heads}};
  const int group = shape.value_heads / shape.key_heads;
  return regrouped(module + ".in_proj_ba", shape.key_heads, {group, group});
}

}  // namespace

GatedDelta::GatedDelta(Inventory& inventory, const std::string& module, const GatedDeltaConfig& config)
    : shape_(config.shape),
      qkvz_(inventory, input_modules(module, config), config.hidden, Scratch::kProjected),
      gates_(inventory, gate_modules(module, config), config.hidden, Scratch::kGates,
             {.role = MatrixRole::kGate}),
      out_(inventory, {{module + ".out_proj", config.hidden}}, shape_.output_width(), Scratch::kResidual),
      convolution_(&convolution_weights(inventory, module + ".conv1d", shape_.channels(), shape_.taps)),
      a_log_(&inventory.vector({{module + ".A_log", {shape_.value_heads}}})),
      dt_bias_(&inventory.vector({{module + ".dt_bias", {shape_.value_heads}}})),
      output_norm_(inventory, module + ".norm", shape_.value_dim, {.epsilon = config.norm_epsilon}),
      slots_(&inventory.per_slot(shape_.slot_bytes())),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.output_width())) {}

void GatedDelta::forward(Device& device, Rows input, const Norm& norm) const {
  const Rows mixed = mixed_->rows(input.count, shape_.output_width());
  device.gated_delta({.shape = shape_,
                      .input = qkvz_.apply(device, input, norm),
                      .gates = gates_.apply(device, input, norm),
                      .convolution = convolution_->data,
                      .a_log = a_log_->data,
                      .dt_bias = dt_bias_->data,
                      .output_norm = output_norm_.get(),
                      .slots = slots_->data,
                      .output = mixed});
  out_.accumulate(device, mixed);
}

}  // namespace krait
