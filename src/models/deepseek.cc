#include <fmt/format.h>

#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/latent_config.h"
#include "models/rope_config.h"

namespace krait {
namespace {

// What the three families differ in.
struct Variant {
  Routing routing;
  bool interleaved = true;
  bool mlp_bias = false;
  // Defaults of config keys.
  int dense_layers = 0;
  int shared_experts = 1;
  double epsilon = 1e-6;
};

std::unique_ptr<Layer> build_experts(const ModelSpec& spec, Inventory& inventory, const std::string& module,
                                     const Variant& variant) {
  MoeConfig moe = read_moe(spec, module, "n_routed_experts", variant.routing);
  add_shared_experts(spec.config, "n_shared_experts", variant.shared_experts, module, moe);
  moe.shared.bias = variant.mlp_bias;
  return std::make_unique<Moe>(inventory, moe);
}

std::unique_ptr<Model> build(const ModelSpec& spec, Inventory& inventory, const Variant& variant) {
  const Config& config = spec.config;
  require_silu(config);
  LatentAttentionConfig attention = read_latent_attention(spec, DecoderNames().layers + ".0.self_attn");
  const RotaryConfig rotary = read_rope(config, attention.shape.rotary_dim);
  if (2 * std::ssize(rotary.frequencies) != attention.shape.rotary_dim)
    config.refuse("partial_rotary_factor", "must be 1, since qk_rope_head_dim is the rotated part");
  attention.shape.interleaved = variant.interleaved;
  attention.scale *= rotary.latent_score_scale;

  auto model = std::make_unique<Decoder>(inventory, spec,
                                         DecoderConfig{read_norm_style(config, variant.epsilon), rotary});
  int index = 0;
  const auto add_block = [&](const std::string& block, bool sparse) {
    auto mixer =
        std::make_unique<LatentAttention>(inventory, block + ".self_attn", attention, model->rotary());
    model->add_block(block, std::move(mixer),
                     sparse ? build_experts(spec, inventory, block + ".mlp", variant)
                            : build_mlp(inventory, config, block, variant.mlp_bias));
  };
  for (const bool sparse : read_sparse_layers(config, variant.dense_layers))
    add_block(model->block_name(index++), sparse);
  // The layers for multi-token prediction follow the model's own.
  const int drafts =
      config.count_or_zero("num_nextn_predict_layers", config.count_or_zero("num_mtp_layers", 1));
  for (int i = 0; i < drafts; ++i) inventory.unread_prefixes.push_back(model->block_name(index + i) + ".");
  if (spec.wants_mtp && drafts > 0) {
    const std::string block = model->block_name(index);
    model->begin_mtp_head(
        {block + ".enorm", block + ".hnorm", block + ".eh_proj", block + ".shared_head.norm"});
    add_block(block, true);
  }
  return model;
}

// DeepSeek-V3's router, and its choice of rotation, over a family's defaults.
Variant read_sigmoid_variant(const Config& config, Variant variant) {
  config.require_text("scoring_func", "sigmoid");
  config.require_text("topk_method", "noaux_tc");
  variant.routing = read_sigmoid_routing(config, variant.routing);
  variant.interleaved = config.flag("rope_interleave", !config.is_null("rope_interleave"));
  return variant;
}

}  // namespace

std::unique_ptr<Model> build_deepseek_v2(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  config.require_text("scoring_func", "softmax");
  if (config.flag("norm_topk_prob", false))
    config.refuse("norm_topk_prob",
                  "true is not implemented: DeepSeek's code applies it and transformers does not");
  Routing routing{.scale = read_scale(config, "routed_scaling_factor")};
  if (const std::string method = config.text("topk_method", "greedy"); method == "group_limited_greedy") {
    routing.groups = config.count("n_group");
    routing.kept_groups = config.count("topk_group");
  } else if (method != "greedy") {
    config.refuse("topk_method",
                  fmt::format("is {:?}; greedy and group_limited_greedy are implemented", method));
  }
  return build(spec, inventory,
               {.routing = routing, .mlp_bias = config.flag("mlp_bias", false), .shared_experts = 2});
}

std::unique_ptr<Model> build_deepseek_v3(const ModelSpec& spec, Inventory& inventory) {
  const Variant defaults{.routing = {.groups = 8, .kept_groups = 4, .scale = 2.5F}, .dense_layers = 3};
  return build(spec, inventory, read_sigmoid_variant(spec.config, defaults));
}

std::unique_ptr<Model> build_glm4_moe_lite(const ModelSpec& spec, Inventory& inventory) {
  const Variant defaults{.routing = {.scale = 1.8F}, .dense_layers = 1, .epsilon = 1e-5};
  return build(spec, inventory, read_sigmoid_variant(spec.config, defaults));
}

}  // namespace krait
