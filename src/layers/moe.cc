#include "layers/moe.h"

#include <array>

namespace krait {
namespace {

std::vector<LinearModule> router_modules(const MoeConfig& config) {
  std::vector<LinearModule> modules = {{config.router, config.experts}};
  if (!config.shared_gate.empty()) modules.push_back({config.shared_gate, 1});
  return modules;
}

int expert_width(const MoeConfig& config) { return config.latent > 0 ? config.latent : config.hidden; }

}  // namespace

Moe::Moe(Inventory& inventory, const MoeConfig& config)
    : routing_(config.routing),
      router_(inventory, router_modules(config), config.hidden, Scratch::kGates, {.role = MatrixRole::kGate}),
      hidden_(&inventory.scratch(Scratch::kExpertHidden, config.intermediate, routing_.chosen)),
      results_(&inventory.scratch(Scratch::kExpertResults, expert_width(config), routing_.chosen)),
      residual_(&inventory.scratch(Scratch::kResidual, config.hidden)) {
  if (!config.choice_bias.empty()) choice_bias_ = &inventory.vector({{config.choice_bias, {config.experts}}});
  if (!config.shared_module.empty()) shared_.emplace(inventory, config.shared_module, config.shared);
  const int width = expert_width(config);
  if (config.latent > 0) {
    const ProjectionOptions options{.bias = config.latent_bias};
    latent_in_ =
        Projection(inventory, {{config.latent_in, width}}, config.hidden, Scratch::kExpertInput, options);
    latent_out_ =
        Projection(inventory, {{config.latent_out, config.hidden}}, width, Scratch::kResidual, options);
  }

  const MlpNames& names = config.expert_names;
  const bool gated = !names.gate.empty();
  const double use = static_cast<double>(routing_.chosen) / config.experts;
  const int inner = config.intermediate;
  for (int expert = 0; expert < config.experts; ++expert) {
    const auto own = [&](const std::string& name, int rows, int inputs) {
      return TensorPart{config.experts_module + "." + std::to_string(expert) + "." + name + ".weight",
                        {rows, inputs}};
    };
    const auto fused = [&](const std::string& name, int rows, int inputs) {
      return TensorPart{name, {config.experts, rows, inputs}, expert * rows, rows};
    };
    const bool separate = config.fused_up.empty();
    std::vector<TensorPart> up;
    if (separate && gated) up.push_back(own(names.gate, inner, width));
    up.push_back(separate ? own(names.up, inner, width)
                          : fused(config.fused_up, gated ? 2 * inner : inner, width));
    up_.push_back(&inventory.matrix(std::move(up), MatrixRole::kProjection, gated, use));
    down_.push_back(
        &inventory.matrix({separate ? own(names.down, width, inner) : fused(config.fused_down, width, inner)},
                          MatrixRole::kProjection, false, use));
  }
}

// The input may be the residual stream itself, so everything reads it before anything adds to it.
void Moe::forward(Device& device, Rows input, const Norm& norm) const {
  std::array<LinearOp, 3> firsts;
  size_t count = 0;
  const auto add = [&](const Projection& projection) {
    return (firsts[count++] = projection.operation(input, norm)).output;
  };
  const Rows logits = add(router_);
  const Rows shared_hidden = shared_ ? add(shared_->up()) : Rows{};
  const Rows expert_input = latent_in_ ? add(*latent_in_) : input;
  device.linears(std::span(firsts).first(count));

  const int experts = static_cast<int>(up_.size());
  LinearOp shared_down = shared_ ? shared_->down().operation(shared_hidden, {}) : LinearOp{};
  if (logits.width > experts) shared_down.input_gates = logits.columns(experts, 1);
  shared_down.accumulate = true;

  const int choices = input.count * routing_.chosen;
  device.experts({.routing = routing_,
                  .logits = logits.columns(0, experts),
                  .choice_bias = choice_bias_ != nullptr ? choice_bias_->data : nullptr,
                  .input = expert_input,
                  .norm = latent_in_ ? RmsNorm{} : norm.get(),
                  .up = up_,
                  .down = down_,
                  .hidden = hidden_->rows(choices, up_[0]->shape.outputs),
                  .results = results_->rows(choices, expert_input.width),
                  .output = latent_in_ ? expert_input : residual_->rows(input.count, input.width),
                  .accumulate = !latent_in_,
                  .shared = shared_ ? &shared_down : nullptr});
  if (latent_out_) latent_out_->accumulate(device, expert_input);
}

}  // namespace krait
