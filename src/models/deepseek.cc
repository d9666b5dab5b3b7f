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
  int dense_layers = 0;    // by default, before the first with experts
  int shared_experts = 1;  // by default
};

void require_text(const Config& config, std::string_view key, const std::string& only) {
  if (const std::string value = config.text(key, only); value != only)
    config.refuse(key, fmt::format("is {:?}; only {} is implemented for this family", value, only));
}

std::vector<bool> read_sparse_layers(const Config& config, int dense_layers) {
  const int layers = config.count("num_hidden_layers");
  std::vector<bool> sparse;
  if (!config.has("mlp_layer_types")) {
    const int first = config.count_or_zero("first_k_dense_replace", dense_layers);
    for (int i = 0; i < layers; ++i)
      sparse.push_back(i >= first && i % config.count("moe_layer_freq", 1) == 0);
    return sparse;
  }
  for (const std::string& type : config.texts("mlp_layer_types")) {
    if (type != "dense" && type != "sparse")
      config.refuse("mlp_layer_types", fmt::format("holds {:?}, which is not implemented", type));
    sparse.push_back(type == "sparse");
  }
  if (std::ssize(sparse) != layers)
    config.refuse("mlp_layer_types", fmt::format("has {} entries for {} layers", sparse.size(), layers));
  return sparse;
}

std::unique_ptr<Layer> build_experts(const ModelSpec& spec, Inventory& inventory, const std::string& module,
                                     const Variant& variant) {
  MoeConfig moe = read_moe(spec, module, "n_routed_experts", variant.routing);
  if (variant.routing.sigmoid) moe.choice_bias = moe.router + ".e_score_correction_bias";
  const int most = Config::kMaxSize / moe.intermediate;
  if (const int shared = spec.config.count_or_zero("n_shared_experts", variant.shared_experts, most);
      shared > 0) {
    moe.shared_module = module + ".shared_experts";
    moe.shared = {moe.hidden, shared * moe.intermediate, variant.mlp_bias};
  }
  return std::make_unique<Moe>(inventory, moe);
}

std::unique_ptr<Model> build(const ModelSpec& spec, Inventory& inventory, const Variant& variant,
                             NormStyle norm) {
  const Config& config = spec.config;
  require_silu(config);
  LatentAttentionConfig attention = read_latent_attention(spec);
  const RotaryConfig rotary = read_rope(config, attention.shape.rotary_dim);
  if (2 * std::ssize(rotary.frequencies) != attention.shape.rotary_dim)
    config.refuse("partial_rotary_factor", "must be 1, since qk_rope_head_dim is the rotated part");
  attention.shape.interleaved = variant.interleaved;
  attention.scale *= rotary.latent_score_scale;

  auto model = std::make_unique<Decoder>(inventory, spec, DecoderConfig{norm, rotary});
  int index = 0;
  for (const bool sparse : read_sparse_layers(config, variant.dense_layers)) {
    const std::string block = model->block_name(index++);
    auto mixer =
        std::make_unique<LatentAttention>(inventory, block + ".self_attn", attention, model->rotary());
    model->add_block(block, std::move(mixer),
                     sparse ? build_experts(spec, inventory, block + ".mlp", variant)
                            : build_mlp(inventory, config, block, variant.mlp_bias));
  }
  // The layers for multi-token prediction follow the model's own.
  const int drafts =
      config.count_or_zero("num_nextn_predict_layers", config.count_or_zero("num_mtp_layers", 1));
  for (int i = 0; i < drafts; ++i) inventory.unread_prefixes.push_back(model->block_name(index + i) + ".");
  return model;
}

// `routing` holds the family's defaults.
Variant read_sigmoid_variant(const Config& config, Routing routing, int dense_layers) {
  require_text(config, "scoring_func", "sigmoid");
  require_text(config, "topk_method", "noaux_tc");
  return {.routing = {.sigmoid = true,
                      .groups = config.count("n_group", routing.groups),
                      .kept_groups = config.count("topk_group", routing.kept_groups),
                      .group_scorers = 2,
                      .normalized = config.flag("norm_topk_prob", true),
                      .scale = static_cast<float>(config.number("routed_scaling_factor", routing.scale))},
          .interleaved = config.flag("rope_interleave", true),
          .dense_layers = dense_layers};
}

}  // namespace

std::unique_ptr<Model> build_deepseek_v2(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  require_text(config, "scoring_func", "softmax");
  if (config.flag("norm_topk_prob", false))
    config.refuse("norm_topk_prob",
                  "true is not implemented: DeepSeek's code applies it and transformers does not");
  Routing routing{.scale = static_cast<float>(config.number("routed_scaling_factor", 1))};
  if (const std::string method = config.text("topk_method", "greedy"); method == "group_limited_greedy") {
    routing.groups = config.count("n_group");
    routing.kept_groups = config.count("topk_group");
  } else if (method != "greedy") {
    config.refuse("topk_method",
                  fmt::format("is {:?}; greedy and group_limited_greedy are implemented", method));
  }
  return build(spec, inventory,
               {.routing = routing, .mlp_bias = config.flag("mlp_bias", false), .shared_experts = 2},
               read_norm_style(config));
}

std::unique_ptr<Model> build_deepseek_v3(const ModelSpec& spec, Inventory& inventory) {
  return build(spec, inventory,
               read_sigmoid_variant(spec.config, {.groups = 8, .kept_groups = 4, .scale = 2.5F}, 3),
               read_norm_style(spec.config));
}

std::unique_ptr<Model> build_glm4_moe_lite(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  return build(spec, inventory, read_sigmoid_variant(config, {.scale = 1.8F}, 1),
               config.has("rms_norm_eps") ? read_norm_style(config) : NormStyle{1e-5F});
}

}  // namespace krait
