#pragma once

#include "checkpoint/config.h"
#include "layers/rotary.h"

namespace krait {

// Rotary frequencies from `rope_parameters`, or from the older `rope_theta` and `rope_scaling`: plain,
// linear, llama3 or yarn. `default_share` of each head is rotated unless the config says otherwise.
RotaryConfig read_rope(const Config& config, int head_dim, double default_share = 1,
                       double default_base = 10000);

}  // namespace krait
