#pragma once

#include <array>
#include <optional>
#include <string>

#include "layers/convolution.h"
#include "layers/layer.h"
#include "layers/projection.h"

namespace krait {

struct Mamba2Config {
  int hidden = 0;
  RecurrenceShape shape;
  bool in_bias = false;
  bool convolution_bias = false;
  bool out_bias = false;
  StepLimits step_limits;
  std::optional<NormStyle> norm;
  GatedNormStyle gated_norm;
  float input_scale = 1;
  std::array<float, 5> projected_scales = {1, 1, 1, 1, 1};  // of z, x, B, C and dt
  float output_scale = 1;
};

// Mamba-2: a short convolution and a selective state space in place of attention.
class Mamba2 final : public Layer {
 public:
  Mamba2(Inventory& inventory, const std::string& module, const Mamba2Config& config);

  void forward(Device& device, Rows input, const Norm& norm) const override;

 private:
  RecurrenceShape shape_;
  StepLimits step_limits_;
  GatedNormStyle gated_norm_;
  Projection zxbc_;
  Projection dt_;
  Projection out_;
  Convolution convolution_;
  const WeightVector* a_log_;
  const WeightVector* dt_bias_;
  const WeightVector* skip_;
  Norm output_norm_;
  const SlotPool* slots_;
  const Pool* mixed_;
};

}  // namespace krait
