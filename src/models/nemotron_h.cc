#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "models/common_config.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/mamba_config.h"

namespace krait {
namespace {

constexpr std::string_view kLetters = "M*-E";
constexpr std::array<std::string_view, kLetters.size()> kTypes = {"linear_attention", "full_attention", "mlp",
                                                                  "moe"};

// One of kLetters for each layer. As in transformers, num_hidden_layers has no say.
std::string read_pattern(const Config& config, std::string_view list, std::string_view letters) {
  const std::string_view key = config.either(list, letters);
  std::string pattern = config.has(list) ? "" : config.text(key);
  for (const std::string& type : config.has(list) ? config.texts(list) : std::vector<std::string>()) {
    const size_t index = std::ranges::find(kTypes, current_layer_type(type)) - kTypes.begin();
    if (index == kTypes.size()) config.refuse(key, fmt::format("holds {:?}, which is not implemented", type));
    pattern += kLetters[index];
  }
  if (pattern.empty() || pattern.size() > Config::kMaxCount ||
      pattern.find_first_not_of(kLetters) != std::string::npos) {
    config.refuse(key, fmt::format("must give 1 to {} layers, each one of {}", Config::kMaxCount, kLetters));
  }
  return pattern;
}

MlpConfig read_mlp(const Config& config, std::string_view intermediate_key) {
  config.require_text("mlp_hidden_act", "relu2");
  return {.hidden = config.size("hidden_size"),
          .intermediate = config.size(intermediate_key),
          .bias = config.flag("mlp_bias", false),
          .names = {.gate = ""}};
}

MoeConfig read_experts(const ModelSpec& spec, const std::string& module) {
  const Config& config = spec.config;
  MoeConfig moe = read_moe(spec, module, "n_routed_experts", read_sigmoid_routing(config));
  moe.shared_module = module + ".shared_experts";
  moe.shared = read_mlp(config, "moe_shared_expert_intermediate_size");
  moe.expert_names = moe.shared.names;
  moe.latent = config.size("moe_latent_size", 0);
  moe.latent_in = module + ".fc1_latent_proj";
  moe.latent_out = module + ".fc2_latent_proj";
  moe.latent_bias = moe.shared.bias;
  return moe;
}

// NVIDIA's code limits steps by time_step_limit. transformers writes that key, but trains and prefills with
// time_step_min as the only limit, so a config that it wrote for its own code gets that.
Mamba2Config read_mamba(const Config& config) {
  Mamba2Config mamba = read_plain_mamba(config, "mamba_num_heads", "mamba_head_dim", "ssm_state_size");
  if (config.has("time_step_limit") && !config.has("auto_map"))
    mamba.step_limits = {.least = static_cast<float>(config.number("time_step_min", 1e-3))};
  return mamba;
}

std::unique_ptr<Layer> build_layer(const ModelSpec& spec, Inventory& inventory, const std::string& module,
                                   char letter) {
  const Config& config = spec.config;
  if (letter == '-') return std::make_unique<Mlp>(inventory, module, read_mlp(config, "intermediate_size"));
  if (letter == 'E') return std::make_unique<Moe>(inventory, read_experts(spec, module));
  if (letter == 'M') return std::make_unique<Mamba2>(inventory, module, read_mamba(config));
  AttentionConfig attention = read_attention(spec, config.count("attention_head_dim", 128));
  // transformers makes no biases, whatever the config says.
  attention.bias = attention.bias && spec.has_tensor(module + ".q_proj.bias");
  return std::make_unique<Attention>(inventory, module, attention, std::nullopt);
}

void add_mtp_head(const ModelSpec& spec, Inventory& inventory, Decoder& model) {
  constexpr std::string_view kList = "mtp_layers_block_type";
  constexpr std::string_view kPattern = "mtp_hybrid_override_pattern";
  const std::string_view key = spec.config.either(kList, kPattern);
  const std::string pattern = spec.config.has(key) ? read_pattern(spec.config, kList, kPattern) : "*E";
  if (pattern.find_last_of("M*") != 0 || pattern[0] != '*')
    spec.config.refuse(key, "must give one attention layer, and then only feed-forward ones");
  const auto block = [](size_t index) { return fmt::format("mtp.layers.{}", index); };
  model.begin_mtp_head({block(0) + ".enorm", block(0) + ".hnorm", block(0) + ".eh_proj",
                        block(pattern.size() - 1) + ".final_layernorm"});
  for (size_t i = 0; i < pattern.size(); ++i)
    model.add_layer(block(i) + ".norm", build_layer(spec, inventory, block(i) + ".mixer", pattern[i]));
}

}  // namespace

// Each block is a single layer, and attention has no positions.
std::unique_ptr<Model> build_nemotron_h(const ModelSpec& spec, Inventory& inventory) {
  require_silu(spec.config, "mamba_hidden_act");
  if (spec.config.has("sliding_window")) spec.config.refuse("sliding_window", "is not implemented");
  auto model = std::make_unique<Decoder>(inventory, spec, read_mamba_decoder(spec));
  const std::string_view list = spec.config.either("layer_types", "layers_block_type");
  for (int i = 0; const char letter : read_pattern(spec.config, list, "hybrid_override_pattern")) {
    const std::string block = model->block_name(i++);
    model->add_layer(block + ".norm", build_layer(spec, inventory, block + ".mixer", letter));
  }
  if (spec.wants_mtp && spec.config.count_or_zero("num_nextn_predict_layers", 0) > 0)
    add_mtp_head(spec, inventory, *model);
  return model;
}

}  // namespace krait
