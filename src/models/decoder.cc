#include "models/decoder.h"

namespace krait {

Decoder::Decoder(Inventory& inventory, const ModelSpec& spec, NormStyle norm_style,
                 const RotaryConfig& rotary)
    : inventory_(&inventory),
      sizes_{.vocab = spec.config.size("vocab_size"),
             .hidden = spec.config.size("hidden_size"),
             .context_length = rotary.context_length},
      norm_style_(norm_style),
      embedding_(&inventory.matrix({{"model.embed_tokens.weight", {sizes_.vocab, sizes_.hidden}}},
                                   spec.tied_head ? MatrixRole::kHead : MatrixRole::kEmbedding)),
      head_(spec.tied_head
                ? embedding_
                : &inventory.matrix({{"lm_head.weight", {sizes_.vocab, sizes_.hidden}}}, MatrixRole::kHead)),
      final_norm_(inventory, "model.norm", sizes_.hidden, norm_style),
      rotary_(inventory, rotary),
      residual_(&inventory.scratch(Scratch::kResidual, sizes_.hidden)) {}

void Decoder::add_block(std::unique_ptr<Layer> mixer, std::unique_ptr<Layer> feed_forward) {
  const std::string block = block_name(static_cast<int>(layers_.size()) / 2);
  const auto norm = [&](const char* name) {
    return Norm(*inventory_, block + name, sizes_.hidden, norm_style_);
  };
  layers_.push_back({norm(".input_layernorm"), std::move(mixer)});
  layers_.push_back({norm(".post_attention_layernorm"), std::move(feed_forward)});
}

Rows Decoder::forward(Device& device, int rows) const {
  const Rows residual = residual_->rows(rows, sizes_.hidden);
  device.embed(*embedding_, residual);
  rotary_.update(device, rows);
  for (const auto& [norm, layer] : layers_) layer->forward(device, residual, norm);
  return residual;
}

void Decoder::compute_logits(Device& device, Rows hidden, Rows logits) const {
  device.linear({.input = hidden, .norm = final_norm_.get(), .weights = *head_, .output = logits});
}

}  // namespace krait
