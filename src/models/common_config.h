#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "layers/attention.h"
#include "layers/moe.h"
#include "models/model.h"

namespace krait {

// Config keys that families spell alike. Fallbacks are those of transformers.

NormStyle read_norm_style(const Config& config, double default_epsilon = 1e-6,
                          std::string_view key = "rms_norm_eps");

// A multiplier, which must be finite and not 0.
float read_scale(const Config& config, std::string_view key, float fallback = 1);

// Whether each layer is of `marked_type`, from a list in which the others are of `other_type`.
std::vector<bool> read_layer_types(const Config& config, std::string_view other_type,
                                   std::string_view key = "layer_types",
                                   std::string_view marked_type = "full_attention");

// Older configs say "mamba" for linear_attention and "attention" for full_attention.
std::string_view current_layer_type(std::string_view type);

// With no `default_head_dim`, heads share the hidden size equally.
AttentionConfig read_attention(const ModelSpec& spec, std::optional<int> default_head_dim = {});

std::unique_ptr<Layer> build_mlp(Inventory& inventory, const Config& config, const std::string& block,
                                 bool bias = false);

// The experts under `module`, one MLP each or fused as transformers holds them, with a router named "gate".
// `experts_key` gives their number; `routing` has what the family's router does, less the number chosen.
MoeConfig read_moe(const ModelSpec& spec, const std::string& module, std::string_view experts_key,
                   Routing routing, std::string_view intermediate_key = "moe_intermediate_size",
                   std::string_view chosen_key = "num_experts_per_tok");

// As many experts as `key` says, joined into one MLP that every token passes through.
void add_shared_experts(const Config& config, std::string_view key, int fallback, const std::string& module,
                        MoeConfig& moe);

// DeepSeek-V3's router, which has a correction bias.
Routing read_sigmoid_routing(const Config& config, Routing defaults = {});

// Whether each layer has experts. By default all do after the first `dense_layers`.
std::vector<bool> read_sparse_layers(const Config& config, int dense_layers);

// Refuses any activation but silu.
void require_silu(const Config& config, std::string_view key = "hidden_act");

// A count that must be a multiple of `divisor`.
int read_multiple(const Config& config, std::string_view key, std::string_view divisor_key, int divisor);

}  // namespace krait
