#include "models/decoder.h"

namespace krait {

namespace {

constexpr int kContextOfPureRecurrences = 1 << 18;  // whose configs name no limit

}  // namespace

Decoder::Decoder(Inventory& inventory, const ModelSpec& spec, const DecoderConfig& config)
    : inventory_(&inventory),
      sizes_{.vocab = spec.config.size("vocab_size"),
             .hidden = spec.config.size("hidden_size"),
             .context_length = config.rotary ? config.rotary->context_length
                                             : spec.config.size(spec.config.either("max_position_embeddings",
                                                                                   "model_max_length"),
                                                                kContextOfPureRecurrences)},
      names_(config.names),
      norm_style_(config.norm),
      embedding_scale_(config.embedding_scale),
      residual_(&inventory.scratch(Scratch::kResidual, sizes_.hidden)) {
  inventory.layers_prefix = names_.layers + ".";
  const TensorPart embedding{names_.embedding + ".weight", {sizes_.vocab, sizes_.hidden}};
  const TensorPart head{"lm_head.weight", embedding.shape};
  const bool tied = spec.is_tied(head.name, embedding.name, config.tied_by_default);
  embedding_ = &inventory.matrix({embedding}, tied ? MatrixRole::kHead : MatrixRole::kEmbedding);
  head_ = tied ? embedding_ : &inventory.matrix({head}, MatrixRole::kHead);

  NormStyle last = config.norm;
  last.scale = config.logit_scale;
  final_norm_ = Norm(inventory, names_.final_norm, sizes_.hidden, last);
  if (config.rotary) rotary_.emplace(inventory, *config.rotary);
}

void Decoder::add_layer(const std::string& norm_module, std::unique_ptr<Layer> layer,
                        std::unique_ptr<Layer> twin) {
  if (twin) shared_input_ = &inventory_->scratch(Scratch::kSharedInput, sizes_.hidden);
  layers_.push_back(
      {Norm(*inventory_, norm_module, sizes_.hidden, norm_style_), std::move(layer), std::move(twin)});
}

void Decoder::add_block(const std::string& block, std::unique_ptr<Layer> mixer,
                        std::unique_ptr<Layer> feed_forward) {
  add_layer(block + "." + names_.mixer_norm, std::move(mixer));
  add_layer(block + "." + names_.feed_forward_norm, std::move(feed_forward));
}

Rows Decoder::forward(Device& device, int rows) const {
  const Rows residual = residual_->rows(rows, sizes_.hidden);
  device.embed(*embedding_, embedding_scale_, residual);
  if (rotary_) rotary_->update(device, rows);
  for (const auto& [norm, layer, twin] : layers_) {
    const Rows input = twin ? shared_input_->rows(rows, sizes_.hidden) : residual;
    if (twin) device.copy(residual, input);
    layer->forward(device, input, norm);
    if (twin) twin->forward(device, input, norm);
  }
  return residual;
}

void Decoder::compute_logits(Device& device, Rows hidden, Rows logits) const {
  device.linear({.input = hidden, .norm = final_norm_.get(), .weights = *head_, .output = logits});
}

}  // namespace krait
