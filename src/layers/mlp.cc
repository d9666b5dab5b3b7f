#include "layers/mlp.h"

namespace krait {
namespace {

std::vector<LinearModule> up_modules(const std::string& module, const MlpConfig& config) {
  LinearModule gate{module + "." + config.names.gate, config.intermediate, 1, config.gate_scale};
  LinearModule up{module + "." + config.names.up, config.intermediate};
  if (config.names.gate.empty()) return {up};
  if (gate.name == up.name) {
    gate.stored_outputs = up.stored_outputs = 2 * config.intermediate;
    up.first_output = config.intermediate;
  }
  return {gate, up};
}

}  // namespace

Mlp::Mlp(Inventory& inventory, const std::string& module, const MlpConfig& config)
    : up_(inventory, up_modules(module, config), config.hidden, Scratch::kProjected,
          {.bias = config.bias,
           .gated = !config.names.gate.empty(),
           .squared_relu = config.names.gate.empty()}),
      down_(inventory, {{module + "." + config.names.down, config.hidden, 1, config.output_scale}},
            config.intermediate, Scratch::kResidual, {.bias = config.bias}) {}

}  // namespace krait
