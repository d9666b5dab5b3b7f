#pragma once

#include <vector>

#include "layers/inventory.h"
#include "ops/device.h"

namespace krait {

struct RotaryConfig {
  std::vector<float> frequencies;  // radians per position, one for each rotated pair
  float scale = 1;
  float latent_score_scale = 1;  // what a scaled context does to the scores of latent attention
  int context_length = 0;        // positions that the model was made for
};

// The cosines and sines of a step's positions, computed once for all attention layers.
class Rotary {
 public:
  Rotary(Inventory& inventory, const RotaryConfig& config)
      : frequencies_(&inventory.vector({}, [config](std::vector<float>& out) { out = config.frequencies; })),
        width_(2 * static_cast<int>(config.frequencies.size())),
        scale_(config.scale),
        table_(&inventory.scratch(Scratch::kRotary, width_)) {}

  void update(Device& device, int rows) const { device.rotary({frequencies_->data, scale_, table(rows)}); }
  Rows table(int rows) const { return table_->rows(rows, width_); }

 private:
  const WeightVector* frequencies_;
  int width_;
  float scale_;
  const Pool* table_;
};

}  // namespace krait
