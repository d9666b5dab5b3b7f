#include "layers/kimi_delta.h"

namespace krait {

KimiDelta::KimiDelta(Inventory& inventory, const std::string& module, const KimiDeltaConfig& config)
    : shape_(config.shape),
      qkv_(inventory,
           {{module + ".q_proj", shape_.keys_width()},
            {module + ".k_proj", shape_.keys_width()},
            {module + ".v_proj", shape_.values_width()},
            {module + ".g_a_proj", shape_.value_dim}},
           config.hidden, Scratch::kProjected),
      gates_(inventory,
             {{config.decay_module + ".f_a_proj", shape_.key_dim}, {module + ".b_proj", shape_.value_heads}},
             config.hidden, Scratch::kGates, {.role = MatrixRole::kGate}),
      a_(inventory, {{config.decay_module + ".f_b_proj", shape_.decays_width()}}, shape_.key_dim,
         Scratch::kDecays, {.role = MatrixRole::kGate}),
      z_(inventory, {{module + ".g_b_proj", shape_.values_width()}}, shape_.value_dim, Scratch::kOutputGates),
      out_(inventory, {{module + ".o_proj", config.hidden}}, shape_.values_width(), Scratch::kResidual),
      convolution_(inventory, config.convolutions, shape_.convolution()),
      a_log_(&inventory.vector({{config.decay_module + ".A_log", {1, 1, shape_.key_heads, 1}}})),
      dt_bias_(&inventory.vector({{config.decay_module + ".dt_bias", {shape_.decays_width()}}})),
      output_norm_(inventory, module + ".o_norm", shape_.value_dim, config.norm),
      slots_(&inventory.recurrent_state(shape_)),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.values_width())) {}

void KimiDelta::forward(Device& device, Rows input, const Norm& norm) const {
  const int channels = shape_.convolution().channels;
  const LinearOp firsts[] = {qkv_.operation(input, norm), gates_.operation(input, norm)};
  device.linears(firsts);
  const Rows qkv = firsts[0].output;
  const Rows gates = firsts[1].output;
  const LinearOp seconds[] = {a_.operation(gates.columns(0, shape_.key_dim), {}),
                              z_.operation(qkv.columns(channels, shape_.value_dim), {})};
  device.linears(seconds);
  const Rows mixed = mixed_->rows(input.count, shape_.values_width());
  device.gated_delta({.shape = *slots_->recurrence,
                      .input = qkv.columns(0, channels),
                      .a = seconds[0].output,
                      .b = gates.columns(shape_.key_dim, shape_.value_heads),
                      .z = seconds[1].output,
                      .convolution = convolution_.get(),
                      .a_log = a_log_->data,
                      .dt_bias = dt_bias_->data,
                      .output_norm = output_norm_.get(),
                      .sigmoid_gate = true,
                      .slots = slots_->get(),
                      .output = mixed});
  out_.accumulate(device, mixed);
}

}  // namespace krait
