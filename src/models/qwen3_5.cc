#include <algorithm>

#include "layers/gated_delta.h"
#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/rope_config.h"

namespace krait {
namespace {

enum class QwenVariant : uint8_t { kDense, kMoe, kNext };

std::vector<bool> read_full_attention_layers(const Config& config) {
  if (config.has("layer_types")) return read_layer_types(config, "linear_attention");
  std::vector<bool> attends(config.count("num_hidden_layers"));
  const int interval = config.count("full_attention_interval", 4);
  for (size_t i = interval - 1; i < attends.size(); i += interval) attends[i] = true;
  return attends;
}

GatedDeltaConfig read_gated_delta(const ModelSpec& spec, const std::string& module, QwenVariant variant) {
  const Config& config = spec.config;
  const int key_heads = config.count("linear_num_key_heads");
  return {
      .hidden = config.size("hidden_size"),
      .shape = {.key_heads = key_heads,
                .value_heads =
                    read_multiple(config, "linear_num_value_heads", "linear_num_key_heads", key_heads),
                .key_dim = config.count("linear_key_head_dim", 128),
                .value_dim = config.count("linear_value_head_dim", 128),
                .taps = config.size("linear_conv_kernel_dim", 4, kMaxConvolutionTaps)},
      .norm_epsilon = read_norm_style(config).epsilon,
      .inputs_by_key_head = variant == QwenVariant::kNext && !spec.has_tensor(module + ".in_proj_qkv.weight"),
      .gates_by_key_head = variant == QwenVariant::kNext};
}

std::unique_ptr<Layer> build_feed_forward(const ModelSpec& spec, Inventory& inventory,
                                          const std::string& block, int index, QwenVariant variant) {
  const Config& config = spec.config;
  const bool next = variant == QwenVariant::kNext;
  const bool dense = next ? config.number("num_experts", 1) == 0 ||
                                (index + 1) % config.count("decoder_sparse_step", 1) != 0 ||
                                std::ranges::count(config.indices("mlp_only_layers"), index) > 0
                          : variant == QwenVariant::kDense;
  if (dense) return build_mlp(inventory, config, block);
  MoeConfig moe = read_moe(spec, block + ".mlp", "num_experts",
                           {.normalized = !next || config.flag("norm_topk_prob", true)});
  moe.shared_module = block + ".mlp.shared_expert";
  moe.shared = {moe.hidden, config.size("shared_expert_intermediate_size")};
  moe.shared_gate = block + ".mlp.shared_expert_gate";
  return std::make_unique<Moe>(inventory, moe);
}

// The multimodal rotary sections do not matter here: for text, all three positions are the same.
std::unique_ptr<Model> build_hybrid(const ModelSpec& spec, Inventory& inventory, QwenVariant variant) {
  const Config& config = spec.config;
  config.require_flag("attn_output_gate", true);
  require_silu(config);
  require_silu(config, "output_gate_type");
  NormStyle norm = read_norm_style(config);
  norm.zero_centered = true;
  AttentionConfig attention = read_attention(spec, 256);
  attention.shape.gated = true;
  attention.head_norm = norm;

  auto model = std::make_unique<Decoder>(
      inventory, spec, DecoderConfig{norm, read_rope(config, attention.shape.head_dim, 0.25)});
  for (int i = 0; const bool attends : read_full_attention_layers(config)) {
    const std::string block = model->block_name(i);
    std::unique_ptr<Layer> mixer;
    if (attends) {
      mixer = std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary());
    } else {
      const std::string module = block + ".linear_attn";
      mixer = std::make_unique<GatedDelta>(inventory, module, read_gated_delta(spec, module, variant));
    }
    model->add_block(block, std::move(mixer), build_feed_forward(spec, inventory, block, i++, variant));
  }
  if (spec.wants_mtp && config.count_or_zero("mtp_num_hidden_layers", 1) > 0) {
    model->begin_mtp_head({"mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"});
    const std::string block = "mtp.layers.0";
    auto mixer = std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary());
    model->add_block(block, std::move(mixer), build_feed_forward(spec, inventory, block, 0, variant));
  }
  return model;
}

}  // namespace

std::unique_ptr<Model> build_qwen3_5(const ModelSpec& spec, Inventory& inventory) {
  return build_hybrid(spec, inventory, QwenVariant::kDense);
}

std::unique_ptr<Model> build_qwen3_5_moe(const ModelSpec& spec, Inventory& inventory) {
  return build_hybrid(spec, inventory, QwenVariant::kMoe);
}

std::unique_ptr<Model> build_qwen3_next(const ModelSpec& spec, Inventory& inventory) {
  return build_hybrid(spec, inventory, QwenVariant::kNext);
}

}  // namespace krait
