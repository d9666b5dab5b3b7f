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
      layers_(inventory, sizes_.hidden, config.norm) {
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
  (mtp_ ? mtp_->layers() : layers_).add(norm_module, std::move(layer), std::move(twin));
}

void Decoder::add_block(const std::string& block, std::unique_ptr<Layer> mixer,
                        std::unique_ptr<Layer> feed_forward) {
  add_layer(block + "." + names_.mixer_norm, std::move(mixer));
  add_layer(block + "." + names_.feed_forward_norm, std::move(feed_forward));
}

void Decoder::begin_mtp_head(const MtpNames& names) {
  inventory_->mtp_tensor = names.projection + ".weight";
  mtp_ =
      std::make_unique<MtpHead>(*inventory_, MtpHost{sizes_, norm_style_, embedding_, head_, rotary_}, names);
}

Rows Decoder::forward(Device& device, int rows) const {
  const Rows residual = layers_.residual(rows);
  device.embed(*embedding_, embedding_scale_, residual);
  if (rotary_) rotary_->update(device, rows);
  layers_.forward(device, rows);
  if (mtp_) mtp_->follow(device, residual, final_norm_.get());
  return residual;
}

LinearOp Decoder::head(Rows hidden, Rows logits) const {
  return {.input = hidden, .norm = final_norm_.get(), .weights = *head_, .output = logits};
}

}  // namespace krait
