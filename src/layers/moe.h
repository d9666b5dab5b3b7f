#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layers/mlp.h"

namespace krait {

// Names here are whole, from the checkpoint's root. An empty one leaves its part out.
struct MoeConfig {
  int hidden = 0;
  int experts = 0;
  int intermediate = 0;  // of one routed expert
  Routing routing;
  std::string router;       // a module
  std::string choice_bias;  // a tensor

  // Either each expert is an MLP, EXPERTS_MODULE.INDEX, or two tensors hold them all, [expert][row][input],
  // with each expert's gates before its values. Either way, `expert_names` says whether they are gated.
  std::string experts_module;
  MlpNames expert_names;
  std::string fused_up;
  std::string fused_down;

  std::string shared_module;  // an MLP that every token passes through
  MlpConfig shared;
  std::string shared_gate;  // a module with one output, whose sigmoid scales the shared MLP

  // The routed experts may work in a narrower space, between these two modules.
  int latent = 0;
  std::string latent_in;
  std::string latent_out;
  bool latent_bias = false;
};

// A mixture of experts.
class Moe final : public Layer {
 public:
  Moe(Inventory& inventory, const MoeConfig& config);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  Routing routing_;
  Projection router_;  // the experts' logits, then the shared MLP's gate if it has one
  const WeightVector* choice_bias_ = nullptr;
  std::vector<const Matrix*> up_;
  std::vector<const Matrix*> down_;
  std::optional<Mlp> shared_;
  std::optional<Projection> latent_in_;
  std::optional<Projection> latent_out_;
  const Pool* hidden_;
  const Pool* results_;
  const Pool* residual_;
};

}  // namespace krait
