#pragma once

#include <memory>
#include <string>
#include <vector>

#include "layers/layer.h"

namespace krait {

// Layers that each add to one residual stream after a norm.
class LayerStack {
 public:
  LayerStack(Inventory& inventory, int hidden, NormStyle norm_style)
      : inventory_(&inventory),
        hidden_(hidden),
        norm_style_(norm_style),
        residual_(&inventory.scratch(Scratch::kResidual, hidden)) {}

  // A `twin` reads the same input, and both add to the stream.
  void add(const std::string& norm_module, std::unique_ptr<Layer> layer, std::unique_ptr<Layer> twin) {
    if (twin) shared_input_ = &inventory_->scratch(Scratch::kSharedInput, hidden_);
    layers_.push_back(
        {Norm(*inventory_, norm_module, hidden_, norm_style_), std::move(layer), std::move(twin)});
  }

  Rows residual(int rows) const { return residual_->rows(rows, hidden_); }

  void forward(Device& device, int rows) const {
    for (const auto& [norm, layer, twin] : layers_) {
      const Rows input = twin ? shared_input_->rows(rows, hidden_) : residual(rows);
      if (twin) device.copy(residual(rows), {}, input);
      layer->forward(device, input, norm);
      if (twin) twin->forward(device, input, norm);
    }
  }

  // For a stack in which the first layer alone keeps anything of a token.
  void record(Device& device, Rows input) const { layers_[0].layer->record(device, input, layers_[0].norm); }

 private:
  struct NormedLayer {
    Norm norm;
    std::unique_ptr<Layer> layer;
    std::unique_ptr<Layer> twin;
  };

  Inventory* inventory_;
  int hidden_;
  NormStyle norm_style_;
  const Pool* residual_;
  const Pool* shared_input_ = nullptr;
  std::vector<NormedLayer> layers_;
};

}  // namespace krait
