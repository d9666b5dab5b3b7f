#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "checkpoint/gguf/conversion.h"

// Which layer is of which kind, and some sizes, are read off the tensors: converters have written those keys
// in several ways.
namespace krait {
namespace {

Json layer_types(const GgufModel& model, std::string_view recurrent_tensor,
                 std::string_view recurrent_type = "linear_attention") {
  Json types = Json::array();
  for (int layer = 0; layer < model.layers; ++layer)
    types.push_back(model.has(layer, recurrent_tensor) ? recurrent_type : "full_attention");
  return types;
}

bool has_experts(const GgufModel& model) { return model.find_any("ffn_gate_inp.weight") != nullptr; }

// 0 if no layer has such a tensor.
int64_t rows_or_zero(const GgufModel& model, std::string_view name) {
  return model.find_any(name) != nullptr ? model.rows_of(name) : 0;
}

Json restore_rope(const GgufModel& model) {
  const Config& keys = model.keys;
  Json rope = {{"rope_theta", keys.number("rope.freq_base", 10000)}};
  if (const StoredTensor* factors = model.find_any("rope_freqs.weight")) {
    rope.update({{"rope_type", "listed"}, {"factors", factors->to_floats()}});
    return rope;
  }
  const std::string type =
      keys.text("rope.scaling.type", keys.has("rope.scaling.factor") ? "linear" : "none");
  if (type == "none") return rope;
  rope["rope_type"] = type;
  for (const auto& [key, stored] : {std::pair{"factor", "factor"},
                                    {"original_max_position_embeddings", "original_context_length"},
                                    {"attention_factor", "yarn_attn_factor"},
                                    {"beta_fast", "yarn_beta_fast"},
                                    {"beta_slow", "yarn_beta_slow"}}) {
    if (const std::string name = fmt::format("rope.scaling.{}", stored); keys.has(name))
      rope[key] = keys.number(name);
  }
  rope["truncate"] = keys.flag("rope.scaling.yarn_truncate", true);
  // Only the second is stored, and DeepSeek's models have them equal.
  rope["mscale"] = rope["mscale_all_dim"] = 10 * keys.number("rope.scaling.yarn_log_multiplier", 0);
  return rope;
}

// Hybrids list a number of heads for each layer, with 0 where there is no attention.
int count_heads(const Config& keys, std::string_view key) {
  if (!keys.is_list(key)) return keys.count(key);
  const std::vector<int> counts = keys.indices(key);
  return counts.empty() ? 1 : std::max(1, std::ranges::max(counts));
}

void add_attention(const GgufModel& model, Json& config) {
  const Config& keys = model.keys;
  if (keys.number("attention.sliding_window", 0) > 0)
    keys.refuse("attention.sliding_window", "is not implemented");
  const int heads = count_heads(keys, "attention.head_count");
  const int head_dim = keys.count("attention.key_length", std::max(1, keys.size("embedding_length") / heads));
  config.update({{"num_attention_heads", heads},
                 {"num_key_value_heads",
                  count_heads(keys, keys.either("attention.head_count_kv", "attention.head_count"))},
                 {"head_dim", head_dim},
                 {"attention_bias", model.find_any("attn_output.bias") != nullptr},
                 {"rope_parameters", restore_rope(model)}});
  // Half an element more, since the share is rounded down again.
  config["partial_rotary_factor"] = (keys.count("rope.dimension_count", head_dim) + 0.5) / head_dim;
}

void add_latent_attention(const GgufModel& model, Json& config) {
  const Config& keys = model.keys;
  const int rotary = keys.count("rope.dimension_count");
  config.update(
      {{"num_attention_heads", count_heads(keys, "attention.head_count")},
       {"kv_lora_rank", keys.count("attention.kv_lora_rank")},
       {"qk_rope_head_dim", rotary},
       {"qk_nope_head_dim",
        keys.count(keys.either("attention.key_length_mla", "attention.key_length")) - rotary},
       {"v_head_dim", keys.count(keys.either("attention.value_length_mla", "attention.value_length"))},
       {"attention_bias", model.find_any("attn_output.bias") != nullptr},
       {"rope_parameters", restore_rope(model)}});
  if (model.find_any("attn_q_a.weight") != nullptr) config["q_lora_rank"] = model.rows_of("attn_q_a.weight");
}

// Families spell the same things in several ways, and each reads its own.
void add_experts(const GgufModel& model, Json& config, bool normalized) {
  const Config& keys = model.keys;
  Json types = Json::array();
  for (int layer = 0; layer < model.layers; ++layer)
    types.push_back(model.has(layer, "ffn_gate_inp.weight") ? "sparse" : "dense");
  config["mlp_layer_types"] = types;
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"})
    config[key] = has_experts(model) ? keys.count("expert_count") : 0;
  if (!has_experts(model)) return;
  const int64_t shared = rows_or_zero(model, "ffn_up_shexp.weight");
  const int width = keys.size(keys.either("expert_feed_forward_length", "feed_forward_length"));
  config.update({{"num_experts_per_tok", keys.count("expert_used_count")},
                 {"moe_intermediate_size", width},
                 {"shared_expert_intermediate_size", shared},
                 {"moe_shared_expert_intermediate_size", shared},
                 {"n_shared_experts", shared / width},
                 {"n_group", std::max(1, keys.count_or_zero("expert_group_count", 1))},
                 {"topk_group", std::max(1, keys.count_or_zero("expert_group_used_count", 1))},
                 {"norm_topk_prob", keys.flag("expert_weights_norm", normalized)},
                 {"routed_scaling_factor", keys.number("expert_weights_scale", 1)}});
}

void add_mamba(const GgufModel& model, Json& config) {
  const Config& keys = model.keys;
  const int width = keys.size("ssm.inner_size");
  const int heads = keys.count("ssm.time_step_rank");
  const auto set = [&](std::initializer_list<const char*> names, const Json& value) {
    for (const char* name : names) config[name] = value;
  };
  set({"mamba_d_ssm"}, width);
  set({"mamba_expand"}, width / keys.size("embedding_length"));
  set({"num_heads", "mamba_num_heads", "mamba_n_heads"}, heads);
  set({"head_dim", "mamba_head_dim"}, width / heads);
  set({"state_size", "ssm_state_size", "mamba_d_state"}, keys.count("ssm.state_size"));
  set({"mamba_n_groups"}, keys.count("ssm.group_count"));
  set({"mamba_d_conv"}, keys.count("ssm.conv_kernel"));
  set({"mamba_conv_bias"}, model.find_any("ssm_conv1d.bias") != nullptr);
  set({"use_bias", "mamba_proj_bias"}, model.find_any("ssm_in.bias") != nullptr);
  set({"projectors_bias"}, model.find_any("ssm_out.bias") != nullptr);
  set({"rms_norm", "mamba_rms_norm"}, model.find_any("ssm_norm.weight") != nullptr);
}

void restore_qwen_hybrid(const GgufModel& model, Json& config) {
  const Config& keys = model.keys;
  add_attention(model, config);
  add_experts(model, config, true);
  config.update({{"layer_types", layer_types(model, "ssm_a")},
                 {"linear_num_key_heads", keys.count("ssm.group_count")},
                 {"linear_num_value_heads", keys.count("ssm.time_step_rank")},
                 {"linear_key_head_dim", keys.count("ssm.state_size")},
                 {"linear_value_head_dim", keys.size("ssm.inner_size") / keys.count("ssm.time_step_rank")},
                 {"linear_conv_kernel_dim", keys.count("ssm.conv_kernel")},
                 {"mtp_num_hidden_layers", model.draft_layers},
                 {"mlp_only_layers", Json::array()}});
  for (int layer = 0; layer < model.layers; ++layer) {
    if (model.has(layer, "ffn_up.weight")) config["mlp_only_layers"].push_back(layer);
  }
}

void restore_granite(const GgufModel& model, Json& config) {
  const Config& keys = model.keys;
  const bool hybrid = model.find_any("ssm_a") != nullptr;
  if (hybrid) add_mamba(model, config);
  add_attention(model, config);
  add_experts(model, config, true);
  if (has_experts(model)) config["intermediate_size"] = config["moe_intermediate_size"];
  config.update({{"layer_types", layer_types(model, "ssm_a")},
                 {"shared_intermediate_size",
                  model.rows_of(has_experts(model) ? "ffn_up_shexp.weight" : "ffn_up.weight")},
                 {"position_embedding_type", keys.flag("rope.scaling.finetuned", true) ? "rope" : "nope"},
                 {"attention_multiplier", keys.number("attention.scale")},
                 {"embedding_multiplier", keys.number("embedding_scale", 1)},
                 {"residual_multiplier", keys.number("residual_scale", 1)},
                 {"logits_scaling", keys.number("logit_scale", 1)}});
}

void restore_nemotron(const GgufModel& model, Json& config) {
  add_mamba(model, config);
  add_attention(model, config);
  add_experts(model, config, true);
  if (model.find_any("ffn_latent_down.weight") != nullptr)
    config["moe_latent_size"] = model.rows_of("ffn_latent_down.weight");
  std::string pattern;
  for (int layer = 0; layer < model.layers; ++layer) {
    const auto has = [&](std::string_view name) { return model.has(layer, name); };
    pattern += has("ssm_a") ? 'M' : has("attn_output.weight") ? '*' : has("ffn_up.weight") ? '-' : 'E';
  }
  config["hybrid_override_pattern"] = pattern;
}

// The multipliers are in the weights.
void restore_falcon(const GgufModel& model, Json& config) {
  add_mamba(model, config);
  add_attention(model, config);
  config["mamba_norm_before_gate"] = false;
}

void restore_lfm2(const GgufModel& model, Json& config) {
  add_attention(model, config);
  add_experts(model, config, true);
  config.update({{"layer_types", layer_types(model, "shortconv.conv.weight", "conv")},
                 {"conv_L_cache", model.keys.count("shortconv.l_cache")},
                 {"conv_bias", model.find_any("shortconv.conv.bias") != nullptr},
                 {"block_auto_adjust_ff_dim", false},
                 {"tie_embedding", false},
                 {"num_dense_layers", std::ranges::count(config["mlp_layer_types"], Json("dense"))},
                 {"use_expert_bias", model.find_any("exp_probs_b.bias") != nullptr}});
}

void restore_kimi(const GgufModel& model, Json& config) {
  add_latent_attention(model, config);
  add_experts(model, config, true);
  config.update({{"layer_types", layer_types(model, "ssm_a")},
                 {"linear_num_heads", model.rows_of("ssm_a")},
                 {"linear_head_dim", model.keys.count("kda.head_dim")},
                 {"linear_conv_kernel_dim", model.keys.count("ssm.conv_kernel", 4)}});
}

// V3 and the models like it have a correction bias.
void restore_deepseek(const GgufModel& model, Json& config) {
  add_latent_attention(model, config);
  add_experts(model, config, false);
  if (model.find_any("exp_probs_b.bias") != nullptr) {
    config["model_type"] = "deepseek_v3";
  } else if (model.keys.number("expert_gating_func", 1) != 1) {
    model.keys.refuse("expert_gating_func", "must be softmax where there is no correction bias");
  } else if (config.value("n_group", 1) > 1) {
    config["topk_method"] = "group_limited_greedy";
  }
}

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  void (*restore)(const GgufModel& model, Json& config);
};

constexpr Architecture kArchitectures[] = {
    {"deepseek2", "deepseek_v2", restore_deepseek},
    {"falcon-h1", "falcon_h1", restore_falcon},
    {"granite", "granitemoehybrid", restore_granite},
    {"granitehybrid", "granitemoehybrid", restore_granite},
    {"kimi-linear", "kimi_linear", restore_kimi},
    {"lfm2", "lfm2", restore_lfm2},
    {"lfm2moe", "lfm2_moe", restore_lfm2},
    {"llama", "llama", add_attention},
    {"mamba2", "mamba2", add_mamba},
    {"nemotron_h", "nemotron_h", restore_nemotron},
    {"nemotron_h_moe", "nemotron_h", restore_nemotron},
    {"qwen3", "qwen3", add_attention},
    {"qwen35", "qwen3_5_text", restore_qwen_hybrid},
    {"qwen35moe", "qwen3_5_moe_text", restore_qwen_hybrid},
    {"qwen3next", "qwen3_next", restore_qwen_hybrid},
};

}  // namespace

Json restore_config(const GgufModel& model) {
  const Config& keys = model.keys;
  const auto* const found = std::ranges::find(kArchitectures, model.architecture, &Architecture::name);
  if (found == std::end(kArchitectures)) {
    model.general.refuse(
        "architecture",
        fmt::format("is {:.80?}; Krait runs {}", model.architecture,
                    fmt::join(kArchitectures | std::views::transform(&Architecture::name), ", ")));
  }
  keys.require_flag("attention.causal", true);
  // Keys and values are cached as float16, as in the engines that these files are made for.
  Json config = {{"model_type", found->model_type},
                 {"dtype", "float16"},
                 {"vocab_size", model.rows_of("token_embd.weight")},
                 {"hidden_size", keys.size("embedding_length")},
                 {"intermediate_size", rows_or_zero(model, "ffn_up.weight")},
                 {"mlp_bias",
                  model.find_any("ffn_up.bias") != nullptr || model.find_any("ffn_up_shexp.bias") != nullptr},
                 {"num_hidden_layers", model.layers},
                 {"num_nextn_predict_layers", model.draft_layers},
                 {"tie_word_embeddings", !model.tensors.contains("output.weight")}};
  if (const double length = keys.number("context_length", 0); length > 0)
    config["max_position_embeddings"] = std::min<double>(length, Config::kMaxSize);
  for (const char* key : {"rms_norm_eps", "layer_norm_epsilon", "norm_eps"})
    config[key] =
        keys.number(keys.either("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"));
  found->restore(model, config);
  return config;
}

}  // namespace krait
