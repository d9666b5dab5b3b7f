#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/rope_config.h"

namespace krait {
namespace {

std::unique_ptr<Model> build_transformer(const ModelSpec& spec, Inventory& inventory,
                                         const AttentionConfig& attention, bool mlp_bias) {
  const Config& config = spec.config;
  auto model = std::make_unique<Decoder>(
      inventory, spec, DecoderConfig{read_norm_style(config), read_rope(config, attention.shape.head_dim)});
  for (int i = 0; i < config.count("num_hidden_layers"); ++i) {
    const std::string block = model->block_name(i);
    auto mixer = std::make_unique<Attention>(inventory, block + ".self_attn", attention, model->rotary());
    model->add_block(block, std::move(mixer), build_mlp(inventory, config, block, mlp_bias));
  }
  return model;
}

}  // namespace

std::unique_ptr<Model> build_llama(const ModelSpec& spec, Inventory& inventory) {
  return build_transformer(spec, inventory, read_attention(spec), spec.config.flag("mlp_bias", false));
}

// Llama with a norm on each query and key.
std::unique_ptr<Model> build_qwen3(const ModelSpec& spec, Inventory& inventory) {
  if (spec.config.flag("use_sliding_window", false)) {
    spec.config.refuse("use_sliding_window", "is not implemented");
  }
  AttentionConfig attention = read_attention(spec, 128);
  attention.head_norm = read_norm_style(spec.config);
  return build_transformer(spec, inventory, attention, false);
}

}  // namespace krait
