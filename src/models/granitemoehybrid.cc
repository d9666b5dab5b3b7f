#include <fmt/format.h>

#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/mamba_config.h"
#include "models/rope_config.h"

namespace krait {
namespace {

std::unique_ptr<Layer> build_feed_forward(const ModelSpec& spec, Inventory& inventory,
                                          const std::string& block, float scale) {
  const Config& config = spec.config;
  const bool separate = spec.has_tensor(block + ".shared_mlp.gate_proj.weight");  // as GGUF has all its MLPs
  const MlpConfig shared{
      .hidden = config.size("hidden_size"),
      .intermediate = config.size("shared_intermediate_size", 1024),
      .names = separate ? MlpNames() : MlpNames{"input_linear", "input_linear", "output_linear"},
      .output_scale = scale};
  if (config.number("num_local_experts") == 0)
    return std::make_unique<Mlp>(inventory, block + ".shared_mlp", shared);

  const std::string module = block + ".block_sparse_moe";
  MoeConfig moe =
      read_moe(spec, module, "num_local_experts", {.normalized = true, .scale = scale}, "intermediate_size");
  moe.router = module + (moe.fused_up.empty() ? ".router.layer" : ".router");
  if (moe.fused_up.empty() && !separate) {  // as published
    moe.fused_up = module + ".input_linear.weight";
    moe.fused_down = module + ".output_linear.weight";
  }
  moe.shared_module = block + ".shared_mlp";
  moe.shared = shared;
  return std::make_unique<Moe>(inventory, moe);
}

std::optional<RotaryConfig> read_positions(const Config& config, int head_dim) {
  const std::string type = config.text("position_embedding_type", "nope");
  if (type == "rope") return read_rope(config, head_dim);
  if (type != "nope")
    config.refuse("position_embedding_type", fmt::format("is {:?}; rope and nope are implemented", type));
  return std::nullopt;
}

}  // namespace

std::unique_ptr<Model> build_granitemoehybrid(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  require_silu(config);
  config.require_text("normalization_function", "rmsnorm");
  const NormStyle norm = read_norm_style(config);
  const float residual_scale = read_scale(config, "residual_multiplier");
  AttentionConfig attention = read_attention(spec);
  attention.score_scale = read_scale(config, "attention_multiplier");
  attention.output_scale = residual_scale;

  auto model =
      std::make_unique<Decoder>(inventory, spec,
                                DecoderConfig{.norm = norm,
                                              .rotary = read_positions(config, attention.shape.head_dim),
                                              .embedding_scale = read_scale(config, "embedding_multiplier"),
                                              .logit_scale = 1 / read_scale(config, "logits_scaling")});
  const std::string_view types = config.either("layers_block_type", "layer_types");
  const std::vector<bool> layers = config.has(types) ? read_layer_types(config, "linear_attention", types)
                                                     : std::vector<bool>(config.count("num_hidden_layers"));
  for (int i = 0; const bool attends : layers) {
    const std::string block = model->block_name(i++);
    std::unique_ptr<Layer> mixer;
    if (attends) {
      mixer = std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary());
    } else {
      Mamba2Config mamba = read_prefixed_mamba(config, norm);
      mamba.output_scale = residual_scale;
      mixer = std::make_unique<Mamba2>(inventory, block + ".mamba", mamba);
    }
    model->add_block(block, std::move(mixer), build_feed_forward(spec, inventory, block, residual_scale));
  }
  return model;
}

}  // namespace krait
