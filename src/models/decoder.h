#pragma once

#include <memory>
#include <optional>
#include <string>

#include "models/mtp_head.h"

namespace krait {

// Of modules, and by default as in Llama.
struct DecoderNames {
  std::string embedding = "model.embed_tokens";
  std::string layers = "model.layers";
  std::string mixer_norm = "input_layernorm";
  std::string feed_forward_norm = "post_attention_layernorm";
  std::string final_norm = "model.norm";
};

struct DecoderConfig {
  NormStyle norm;
  std::optional<RotaryConfig> rotary;
  DecoderNames names;
  bool tied_by_default = false;
  float embedding_scale = 1;
  float logit_scale = 1;
};

// The usual language model: an embedding, layers that each add to one residual stream after a norm, and a
// head.
class Decoder final : public Model {
 public:
  Decoder(Inventory& inventory, const ModelSpec& spec, const DecoderConfig& config);

  std::string block_name(int index) const { return names_.layers + "." + std::to_string(index); }
  const std::optional<Rotary>& rotary() const { return rotary_; }

  // Appends a layer after its norm. A `twin` reads the same input, and both add to the stream.
  void add_layer(const std::string& norm_module, std::unique_ptr<Layer> layer,
                 std::unique_ptr<Layer> twin = nullptr);
  // Appends a mixer and a feed-forward network, each with its norm.
  void add_block(const std::string& block, std::unique_ptr<Layer> mixer, std::unique_ptr<Layer> feed_forward);
  // What is appended from now on belongs to a head for multi-token prediction: attention, and then others.
  void begin_mtp_head(const MtpNames& names);

  const ModelSizes& sizes() const override { return sizes_; }
  Rows forward(Device& device, int rows) const override;
  LinearOp head(Rows hidden, Rows logits) const override;
  const Model* mtp_head() const override { return mtp_.get(); }

 private:
  Inventory* inventory_;
  ModelSizes sizes_;
  DecoderNames names_;
  NormStyle norm_style_;
  float embedding_scale_;
  const Matrix* embedding_;
  const Matrix* head_;
  Norm final_norm_;
  std::optional<Rotary> rotary_;
  LayerStack layers_;
  std::unique_ptr<MtpHead> mtp_;
};

}  // namespace krait
