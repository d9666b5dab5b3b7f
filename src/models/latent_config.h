#pragma once

#include "layers/latent_attention.h"
#include "models/model.h"

namespace krait {

// Latent attention in DeepSeek's keys. How it rotates, and what that does to the scale, is left to the
// family.
LatentAttentionConfig read_latent_attention(const ModelSpec& spec, const std::string& module);

}  // namespace krait
