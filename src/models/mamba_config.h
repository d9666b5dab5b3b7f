#pragma once

#include <string_view>

#include "layers/mamba2.h"
#include "models/decoder.h"

namespace krait {

// The decoder of Mamba's own code: "backbone" or "model", with one layer in each block.
DecoderConfig read_mamba_decoder(const ModelSpec& spec);

// Configs describe Mamba-2 in two ways. Both give a norm after the gate.

// With `n_groups` and `conv_kernel`, and a norm for each group. The three sizes are under the given keys.
Mamba2Config read_plain_mamba(const Config& config, std::string_view heads_key, std::string_view head_dim_key,
                              std::string_view state_key);

// With `mamba_n_groups` and `mamba_d_conv`, and one norm over all groups. The heads share `width`, which is
// by default `mamba_expand` times the hidden size.
Mamba2Config read_prefixed_mamba(const Config& config, NormStyle norm, std::optional<int> width = {});

}  // namespace krait
