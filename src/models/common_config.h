#pragma once

#include <memory>
#include <optional>
#include <string>

#include "layers/attention.h"
#include "layers/layer.h"
#include "models/model.h"

namespace krait {

// Config keys that families spell alike. Fallbacks are those of transformers.

NormStyle read_norm_style(const Config& config);

// With no `default_head_dim`, heads share the hidden size equally.
AttentionConfig read_attention(const ModelSpec& spec, std::optional<int> default_head_dim = {});

std::unique_ptr<Layer> build_mlp(Inventory& inventory, const Config& config, const std::string& block,
                                 bool bias = false);

// `count`, which must be a multiple of `divisor`.
int read_multiple(const Config& config, std::string_view key, std::string_view divisor_key, int divisor);

}  // namespace krait
