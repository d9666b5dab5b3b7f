#pragma once

#include <memory>
#include <string>
#include <vector>

#include "layers/layer.h"
#include "layers/rotary.h"
#include "models/model.h"

namespace krait {

// The usual language model: an embedding, layers that each add to one residual stream after a norm, and a
// head. Tensors are named as in Llama.
class Decoder final : public Model {
 public:
  Decoder(Inventory& inventory, const ModelSpec& spec, NormStyle norm_style, const RotaryConfig& rotary);

  static std::string block_name(int index) { return "model.layers." + std::to_string(index); }
  const Rotary& rotary() const { return rotary_; }

  // Appends a mixer and a feed-forward network, each with its norm.
  void add_block(std::unique_ptr<Layer> mixer, std::unique_ptr<Layer> feed_forward);

  const ModelSizes& sizes() const override { return sizes_; }
  Rows forward(Device& device, int rows) const override;
  void compute_logits(Device& device, Rows hidden, Rows logits) const override;

 private:
  struct NormedLayer {
    Norm norm;
    std::unique_ptr<Layer> layer;
  };

  Inventory* inventory_;
  ModelSizes sizes_;
  NormStyle norm_style_;
  const Matrix* embedding_;
  const Matrix* head_;
  Norm final_norm_;
  Rotary rotary_;
  const Pool* residual_;
  std::vector<NormedLayer> layers_;
};

}  // namespace krait
