#pragma once

#include <string>

#include "layers/convolution.h"
#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

struct GatedDeltaConfig {
  int hidden = 0;
  RecurrenceShape shape;
  float norm_epsilon = 0;
  // Whether in_proj_qkvz and in_proj_ba hold each key head's rows together, in the place of two modules each.
  bool inputs_by_key_head = false;
  bool gates_by_key_head = false;
};

// Gated DeltaNet: a short convolution and a delta-rule state in place of attention.
class GatedDelta final : public Layer {
 public:
  GatedDelta(Inventory& inventory, const std::string& module, const GatedDeltaConfig& config);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  RecurrenceShape shape_;
  Projection qkvz_;
  Projection gates_;
  Projection out_;
  Convolution convolution_;
  const WeightVector* a_log_;
  const WeightVector* dt_bias_;
  Norm output_norm_;
  const SlotPool* slots_;
  const Pool* mixed_;
};

}  // namespace krait
