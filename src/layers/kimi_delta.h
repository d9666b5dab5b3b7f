#pragma once

#include <string>
#include <vector>

#include "layers/convolution.h"
#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

struct KimiDeltaConfig {
  int hidden = 0;
  RecurrenceShape shape;  // with a vector decay
  NormStyle norm;
  std::vector<std::string> convolutions;  // modules: one each for q, k and v, or one for all
  std::string decay_module;               // which holds f_a_proj, f_b_proj, A_log and dt_bias
};

// Kimi Delta Attention: Gated DeltaNet with a decay for each element of a key. The decays and the output's
// gates are too many for a full projection, so each passes through one as narrow as a head.
class KimiDelta final : public Layer {
 public:
  KimiDelta(Inventory& inventory, const std::string& module, const KimiDeltaConfig& config);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  RecurrenceShape shape_;
  Projection qkv_;    // and the narrow z
  Projection gates_;  // the narrow a, and b
  Projection a_;
  Projection z_;
  Projection out_;
  Convolution convolution_;
  const WeightVector* a_log_;
  const WeightVector* dt_bias_;
  Norm output_norm_;
  const SlotPool* slots_;
  const Pool* mixed_;
};

}  // namespace krait
