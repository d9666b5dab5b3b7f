#include <fmt/format.h>

#include <algorithm>

#include "layers/kimi_delta.h"
#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/latent_config.h"

namespace krait {
namespace {

// What later Kimi models add under the same model_type.
void refuse_extensions(const Config& config, const Config& linear) {
  for (const char* key : {"attn_res_block_size", "routed_expert_hidden_size"}) {
    if (config.has(key)) config.refuse(key, "is not implemented");
  }
  if (linear.has("gate_lower_bound")) linear.refuse("gate_lower_bound", "is not implemented");
  linear.require_flag("use_full_rank_gate", false);
  config.require_flag("mla_use_output_gate", false);
  config.require_flag("mla_use_nope", true);
  config.require_text("moe_router_activation_func", "sigmoid");
}

// The publisher lists each kind of layer, counting from 1.
std::vector<bool> read_attention_layers(const Config& config, const Config& linear) {
  if (config.has("layer_types") || !linear.has("kda_layers"))
    return read_layer_types(config, "linear_attention");
  const std::vector<int> full = linear.indices("full_attn_layers");
  const std::vector<int> delta = linear.indices("kda_layers");
  std::vector<bool> attends;
  for (int number = 1; number <= config.count("num_hidden_layers"); ++number) {
    attends.push_back(std::ranges::count(delta, number) == 0);
    if (attends.back() && std::ranges::count(full, number) == 0) {
      linear.refuse("kda_layers", fmt::format("and full_attn_layers both lack layer {}", number));
    }
  }
  return attends;
}

RecurrenceShape read_delta_shape(const Config& config) {
  const std::optional<Config> linear = config.section("linear_attn_config");
  const auto size = [&](std::string_view nested_key, std::string_view key, int fallback, int limit) {
    const int flat = config.size(key, fallback, limit);
    return linear ? linear->size(nested_key, flat, limit) : flat;
  };
  const int heads = size("num_heads", "linear_num_heads", 32, Config::kMaxCount);
  const int dim = size("head_dim", "linear_head_dim", 128, Config::kMaxCount);
  return {.key_heads = heads,
          .value_heads = heads,
          .key_dim = dim,
          .value_dim = dim,
          .taps = size("short_conv_kernel_size", "linear_conv_kernel_dim", 4, kMaxConvolutionTaps),
          .vector_decay = true};
}

std::unique_ptr<Layer> build_delta(const ModelSpec& spec, Inventory& inventory, const std::string& module,
                                   NormStyle norm) {
  KimiDeltaConfig delta{.hidden = spec.config.size("hidden_size"),
                        .shape = read_delta_shape(spec.config),
                        .norm = norm,
                        .convolutions = {module + ".q_conv1d", module + ".k_conv1d", module + ".v_conv1d"},
                        .decay_module = module};
  if (spec.has_tensor(module + ".forget_gate.A_log")) {  // as transformers holds them
    delta.convolutions = {module + ".conv1d"};
    delta.decay_module += ".forget_gate";
  }
  return std::make_unique<KimiDelta>(inventory, module, delta);
}

// The publisher has a dense MLP under "mlp" and experts under "block_sparse_moe". transformers saves both
// under the one name or the other.
std::unique_ptr<Layer> build_feed_forward(const ModelSpec& spec, Inventory& inventory,
                                          const std::string& block, bool sparse) {
  const Config& config = spec.config;
  const bool renamed =
      spec.has_tensor(block + (sparse ? ".mlp.gate.weight" : ".block_sparse_moe.up_proj.weight"));
  const std::string module = block + (sparse == renamed ? ".mlp" : ".block_sparse_moe");
  if (!sparse)
    return std::make_unique<Mlp>(inventory, module,
                                 MlpConfig{config.size("hidden_size"), config.size("intermediate_size")});

  MoeConfig moe = read_moe(spec, module, config.either("num_local_experts", "num_experts"),
                           read_sigmoid_routing(config, {.scale = 2.446F}), "moe_intermediate_size",
                           config.either("num_experts_per_tok", "num_experts_per_token"));
  moe.expert_names = {"w1", "w3", "w2"};
  add_shared_experts(config, config.either("n_shared_experts", "num_shared_experts"), 1, module, moe);
  return std::make_unique<Moe>(inventory, moe);
}

}  // namespace

// The latent attention has no positions: the recurrent layers supply the order.
std::unique_ptr<Model> build_kimi_linear(const ModelSpec& spec, Inventory& inventory) {
  const Config& config = spec.config;
  const Config linear = config.section("linear_attn_config").value_or(config);
  require_silu(config);
  refuse_extensions(config, linear);
  const NormStyle norm = read_norm_style(config, 1e-5);
  const std::vector<bool> sparse = read_sparse_layers(config, 1);

  auto model = std::make_unique<Decoder>(inventory, spec, DecoderConfig{norm});
  for (int i = 0; const bool attends : read_attention_layers(config, linear)) {
    const std::string block = model->block_name(i);
    const std::string module = block + ".self_attn";
    auto mixer = attends ? std::make_unique<LatentAttention>(
                               inventory, module, read_latent_attention(spec, module), std::nullopt)
                         : build_delta(spec, inventory, module, norm);
    model->add_block(block, std::move(mixer), build_feed_forward(spec, inventory, block, sparse[i++]));
  }
  return model;
}

}  // namespace krait
