#include "layers/gated_delta.h"

#include <numeric>

namespace krait {
namespace {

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
  const RecurrenceShape& shape = config.shape;
  if (!config.inputs_by_key_head)
    return {{module + ".in_proj_qkv", shape.convolution().channels},
            {module + ".in_proj_z", shape.values_width()}};
  const int values = shape.values_width() / shape.key_heads;
  return regrouped(module + ".in_proj_qkvz", shape.key_heads, {shape.key_dim, shape.key_dim, values, values});
}

std::vector<LinearModule> gate_modules(const std::string& module, const GatedDeltaConfig& config) {
  const RecurrenceShape& shape = config.shape;
  if (!config.gates_by_key_head)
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
      out_(inventory, {{module + ".out_proj", config.hidden}}, shape_.values_width(), Scratch::kResidual),
      convolution_(inventory, {module + ".conv1d"}, shape_.convolution()),
      a_log_(&inventory.vector({{module + ".A_log", {shape_.value_heads}}})),
      dt_bias_(&inventory.vector({{module + ".dt_bias", {shape_.value_heads}}})),
      output_norm_(inventory, module + ".norm", shape_.value_dim, {.epsilon = config.norm_epsilon}),
      slots_(&inventory.recurrent_state(shape_)),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.values_width())) {}

void GatedDelta::forward(Device& device, Rows input, const Norm& norm) const {
  const Rows mixed = mixed_->rows(input.count, shape_.values_width());
  const int channels = shape_.convolution().channels;
  const LinearOp products[] = {qkvz_.operation(input, norm), gates_.operation(input, norm)};
  device.linears(products);
  const Rows qkvz = products[0].output;
  const Rows gates = products[1].output;
  device.gated_delta({.shape = *slots_->recurrence,
                      .input = qkvz.columns(0, channels),
                      .a = gates.columns(shape_.value_heads, shape_.value_heads),
                      .b = gates.columns(0, shape_.value_heads),
                      .z = qkvz.columns(channels, mixed.width),
                      .convolution = convolution_.get(),
                      .a_log = a_log_->data,
                      .dt_bias = dt_bias_->data,
                      .output_norm = output_norm_.get(),
                      .slots = slots_->get(),
                      .output = mixed});
  out_.accumulate(device, mixed);
}

}  // namespace krait
