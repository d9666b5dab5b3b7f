#include "layers/mamba2.h"

#include <numeric>

namespace krait {
namespace {

enum Section : uint8_t { kZ, kX, kB, kC, kDt };

// The checkpoint has one input projection. Its few rows for dt are kept apart, and so are not quantized.
std::vector<LinearModule> sections(const std::string& module, const Mamba2Config& config, Section first,
                                   Section last) {
  const RecurrenceShape& shape = config.shape;
  const std::array widths = {shape.values_width(), shape.values_width(), shape.keys_width(),
                             shape.keys_width(), shape.value_heads};
  std::vector<LinearModule> modules;
  for (int i = first; i <= last; ++i) {
    modules.push_back({.name = module + ".in_proj",
                       .outputs = widths[i],
                       .input_scale = config.input_scale,
                       .output_scale = config.projected_scales[i],
                       .stored_outputs = std::reduce(widths.begin(), widths.end()),
                       .first_output = std::reduce(widths.begin(), widths.begin() + i)});
  }
  return modules;
}

}  // namespace

Mamba2::Mamba2(Inventory& inventory, const std::string& module, const Mamba2Config& config)
    : shape_(config.shape),
      step_limits_(config.step_limits),
      gated_norm_(config.gated_norm),
      zxbc_(inventory, sections(module, config, kZ, kC), config.hidden, Scratch::kProjected,
            {.bias = config.in_bias}),
      dt_(inventory, sections(module, config, kDt, kDt), config.hidden, Scratch::kGates,
          {.bias = config.in_bias, .role = MatrixRole::kGate}),
      out_(inventory,
           {{.name = module + ".out_proj", .outputs = config.hidden, .output_scale = config.output_scale}},
           shape_.values_width(), Scratch::kResidual, {.bias = config.out_bias}),
      convolution_(inventory, {module + ".conv1d"}, shape_.convolution(), config.convolution_bias),
      a_log_(&inventory.vector({{module + ".A_log", {shape_.value_heads}}})),
      dt_bias_(&inventory.vector({{module + ".dt_bias", {shape_.value_heads}}})),
      skip_(&inventory.vector({{module + ".D", {shape_.value_heads}}})),
      slots_(&inventory.recurrent_state(shape_)),
      mixed_(&inventory.scratch(Scratch::kMixed, shape_.values_width())) {
  if (config.norm) output_norm_ = Norm(inventory, module + ".norm", shape_.values_width(), *config.norm);
}

void Mamba2::forward(Device& device, Rows input, const Norm& norm) const {
  const int width = shape_.values_width();
  const LinearOp products[] = {zxbc_.operation(input, norm), dt_.operation(input, norm)};
  device.linears(products);
  const Rows zxbc = products[0].output;
  const Rows mixed = mixed_->rows(input.count, width);
  device.mamba2({.shape = *slots_->recurrence,
                 .input = zxbc.columns(width, zxbc.width - width),
                 .dt = products[1].output,
                 .z = zxbc.columns(0, width),
                 .convolution = convolution_.get(),
                 .a_log = a_log_->data,
                 .dt_bias = dt_bias_->data,
                 .skip = skip_->data,
                 .step_limits = step_limits_,
                 .output_norm = output_norm_.get(),
                 .norm_style = gated_norm_,
                 .slots = slots_->get(),
                 .output = mixed});
  out_.accumulate(device, mixed);
}

}  // namespace krait
