#include <algorithm>

#include "layers/short_convolution.h"
#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/rope_config.h"

namespace krait {
namespace {

const MlpNames kMlpNames{"w1", "w3", "w2"};

// The config may give the width of an ungated MLP, of which a gated one takes two thirds.
int read_intermediate(const Config& config) {
  const int stated = config.size(config.either("block_ff_dim", "intermediate_size"));
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  const int gated = std::max(1, 2 * stated / 3);
  constexpr std::string_view kMultiplier = "block_ffn_dim_multiplier";
  if (config.is_null(kMultiplier)) return gated;
  const double width = config.number(kMultiplier, 1) * gated;
  if (width < 1 || width > Config::kMaxSize) config.refuse(kMultiplier, "gives the MLP no usable width");
  return round_up(static_cast<int>(width), config.size("block_multiple_of", 256));
}

std::vector<bool> read_attention_layers(const Config& config) {
  if (config.has("layer_types")) return read_layer_types(config, "conv");
  std::vector<bool> attends(config.count("num_hidden_layers"), !config.has("full_attn_idxs"));
  for (const size_t index : config.indices("full_attn_idxs")) {
    if (index < attends.size()) attends[index] = true;
  }
  return attends;
}

std::unique_ptr<Layer> build_experts(const ModelSpec& spec, Inventory& inventory, const std::string& module) {
  MoeConfig moe = read_moe(spec, module, "num_experts", read_sigmoid_routing(spec.config));
  moe.expert_names = kMlpNames;
  moe.choice_bias = spec.config.flag("use_expert_bias", true) ? module + ".expert_bias" : "";
  return std::make_unique<Moe>(inventory, moe);
}

// The layers after the first `dense_layers` have experts.
std::unique_ptr<Model> build(const ModelSpec& spec, Inventory& inventory, int intermediate,
                             int dense_layers) {
  const Config& config = spec.config;
  config.require_flag("block_use_swiglu", true);
  config.require_flag("use_pos_enc", true);
  const NormStyle norm = read_norm_style(config, 1e-5, "norm_eps");
  AttentionConfig attention = read_attention(spec);
  attention.bias = false;
  attention.head_norm = norm;
  attention.names = {.out = "out_proj", .query_norm = "q_layernorm", .key_norm = "k_layernorm"};
  const ConvolutionShape convolution{attention.hidden, config.size("conv_L_cache", 3, kMaxConvolutionTaps)};
  const MlpConfig mlp{.hidden = attention.hidden, .intermediate = intermediate, .names = kMlpNames};

  auto model =
      std::make_unique<Decoder>(inventory, spec,
                                DecoderConfig{.norm = norm,
                                              .rotary = read_rope(config, attention.shape.head_dim, 1, 1e6),
                                              .names = {.mixer_norm = "operator_norm",
                                                        .feed_forward_norm = "ffn_norm",
                                                        .final_norm = "model.embedding_norm"},
                                              .tied_by_default = config.flag("tie_embedding", true)});
  for (int i = 0; const bool attends : read_attention_layers(config)) {
    const std::string block = model->block_name(i);
    std::unique_ptr<Layer> mixer;
    if (attends) {
      mixer = std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary());
    } else {
      mixer = std::make_unique<ShortConvolution>(inventory, block + ".conv", convolution,
                                                 config.flag("conv_bias", false));
    }
    const std::string module = block + ".feed_forward";
    model->add_block(block, std::move(mixer),
                     i++ < dense_layers ? std::make_unique<Mlp>(inventory, module, mlp)
                                        : build_experts(spec, inventory, module));
  }
  return model;
}

}  // namespace

std::unique_ptr<Model> build_lfm2(const ModelSpec& spec, Inventory& inventory) {
  return build(spec, inventory, read_intermediate(spec.config), Config::kMaxCount);
}

std::unique_ptr<Model> build_lfm2_moe(const ModelSpec& spec, Inventory& inventory) {
  return build(spec, inventory, spec.config.size("intermediate_size"),
               spec.config.count_or_zero("num_dense_layers", 2));
}

}  // namespace krait
