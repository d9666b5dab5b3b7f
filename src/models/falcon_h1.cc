#include <algorithm>

#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/mamba_config.h"
#include "models/rope_config.h"

namespace krait {
namespace {

Mamba2Config read_mamba(const Config& config, NormStyle norm) {
  Mamba2Config mamba = read_prefixed_mamba(
      config, norm, config.has("mamba_d_ssm") ? std::optional(config.size("mamba_d_ssm")) : std::nullopt);
  if (!config.flag("mamba_rms_norm", false)) mamba.norm.reset();
  mamba.gated_norm = {.groups = mamba.shape.key_heads,
                      .before_gate = config.flag("mamba_norm_before_gate", true)};
  mamba.out_bias = config.flag("projectors_bias", false);
  mamba.input_scale = read_scale(config, "ssm_in_multiplier");
  std::ranges::copy(config.floats("ssm_multipliers", {1, 1, 1, 1, 1}), mamba.projected_scales.begin());
  mamba.output_scale = read_scale(config, "ssm_out_multiplier");
  return mamba;
}

}  // namespace

// Every block runs Mamba-2 and attention side by side.
std::unique_ptr<Model> build_falcon_h1(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  require_silu(config);
  config.require_flag("mamba_use_mlp", true);
  if (config.has("attn_layer_indices")) config.refuse("attn_layer_indices", "is not implemented");
  const NormStyle norm = read_norm_style(config, 1e-5);
  const Mamba2Config mamba = read_mamba(config, norm);
  AttentionConfig attention = read_attention(spec);
  attention.input_scale = read_scale(config, "attention_in_multiplier");
  attention.key_scale = read_scale(config, "key_multiplier");
  attention.output_scale = read_scale(config, "attention_out_multiplier");
  const std::vector<float> mlp_scales = config.floats("mlp_multipliers", {1, 1});
  const MlpConfig mlp{.hidden = mamba.hidden,
                      .intermediate = config.size("intermediate_size"),
                      .bias = config.flag("mlp_bias", false),
                      .gate_scale = mlp_scales[0],
                      .output_scale = mlp_scales[1]};

  auto model =
      std::make_unique<Decoder>(inventory, spec,
                                DecoderConfig{.norm = norm,
                                              .rotary = read_rope(config, attention.shape.head_dim),
                                              .names = {.final_norm = "model.final_layernorm"},
                                              .embedding_scale = read_scale(config, "embedding_multiplier"),
                                              .logit_scale = read_scale(config, "lm_head_multiplier")});
  for (int i = 0; i < config.count("num_hidden_layers"); ++i) {
    const std::string block = model->block_name(i);
    model->add_layer(
        block + ".input_layernorm", std::make_unique<Mamba2>(inventory, block + ".mamba", mamba),
        std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary()));
    model->add_layer(block + ".pre_ff_layernorm",
                     std::make_unique<Mlp>(inventory, block + ".feed_forward", mlp));
  }
  return model;
}

}  // namespace krait
