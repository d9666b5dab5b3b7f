#include "models/common_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "layers/mlp.h"

namespace krait {

NormStyle read_norm_style(const Config& config, double default_epsilon, std::string_view key) {
  const double epsilon = config.number(key, default_epsilon);
  if (epsilon < 0) config.refuse(key, "must not be negative");
  return {.epsilon = static_cast<float>(epsilon)};
}

float read_scale(const Config& config, std::string_view key, float fallback) {
  const auto scale = static_cast<float>(config.number(key, fallback));
  if (!std::isnormal(scale)) config.refuse(key, "must be finite and not 0");
  return scale;
}

std::string_view current_layer_type(std::string_view type) {
  if (type == "mamba") return "linear_attention";
  return type == "attention" ? "full_attention" : type;
}

std::vector<bool> read_layer_types(const Config& config, std::string_view other_type, std::string_view key,
                                   std::string_view marked_type) {
  std::vector<bool> marked;
  for (const std::string& type : config.texts(key)) {
    marked.push_back(current_layer_type(type) == marked_type);
    if (!marked.back() && current_layer_type(type) != other_type) {
      config.refuse(key, fmt::format("holds {:?}, which is not implemented", type));
    }
  }
  if (const size_t layers = config.count("num_hidden_layers"); marked.size() != layers) {
    config.refuse(key, fmt::format("has {} entries for {} layers", marked.size(), layers));
  }
  return marked;
}

int read_multiple(const Config& config, std::string_view key, std::string_view divisor_key, int divisor) {
  const int count = config.count(key);
  if (count % divisor != 0) {
    config.refuse(key, fmt::format("is {}, which is not a multiple of {} ({})", count, divisor_key, divisor));
  }
  return count;
}

AttentionConfig read_attention(const ModelSpec& spec, std::optional<int> default_head_dim) {
  const Config& config = spec.config;
  const int hidden = config.size("hidden_size");
  const int kv_heads = config.count("num_key_value_heads", config.count("num_attention_heads"));
  const int heads = read_multiple(config, "num_attention_heads", "num_key_value_heads", kv_heads);
  const int head_dim = config.count("head_dim", default_head_dim.value_or(std::max(1, hidden / heads)));
  return {.hidden = hidden,
          .shape = {.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .kv_type = spec.kv_type},
          .bias = config.flag("attention_bias", false)};
}

void require_silu(const Config& config, std::string_view key) {
  if (const std::string name = config.text(key, "silu"); name != "silu" && name != "swish") {
    config.refuse(key, fmt::format("is {:?}; only silu is implemented", name));
  }
}

MoeConfig read_moe(const ModelSpec& spec, const std::string& module, std::string_view experts_key,
                   Routing routing, std::string_view intermediate_key, std::string_view chosen_key) {
  const Config& config = spec.config;
  const int experts = read_multiple(config, experts_key, "the number of groups", routing.groups);
  const int members = experts / routing.groups;
  if (routing.kept_groups > std::min(routing.groups, kMaxChosenExperts)) {
    config.refuse(experts_key, fmt::format("is in {} groups, of which {} cannot be kept", routing.groups,
                                           routing.kept_groups));
  }
  routing.group_scorers = std::min(routing.group_scorers, members);
  routing.chosen = config.size(chosen_key, {}, std::min(kMaxChosenExperts, members * routing.kept_groups));
  MoeConfig moe{.hidden = config.size("hidden_size"),
                .experts = experts,
                .intermediate = config.size(intermediate_key),
                .routing = routing,
                .router = module + ".gate",
                .experts_module = module + ".experts"};
  if (routing.sigmoid) moe.choice_bias = moe.router + ".e_score_correction_bias";
  for (const char* name : {".gate_up_proj", ".up_proj"}) {
    if (!spec.has_tensor(moe.experts_module + name)) continue;
    moe.fused_up = moe.experts_module + name;
    moe.fused_down = moe.experts_module + ".down_proj";
  }
  return moe;
}

void add_shared_experts(const Config& config, std::string_view key, int fallback, const std::string& module,
                        MoeConfig& moe) {
  const int count = config.count_or_zero(key, fallback, Config::kMaxSize / moe.intermediate);
  if (count == 0) return;
  moe.shared_module = module + ".shared_experts";
  moe.shared = {moe.hidden, count * moe.intermediate};
}

// The second spellings are Kimi's.
Routing read_sigmoid_routing(const Config& config, Routing defaults) {
  return {.sigmoid = true,
          .groups = config.count(config.either("n_group", "num_expert_group"), defaults.groups),
          .kept_groups = config.count("topk_group", defaults.kept_groups),
          .group_scorers = 2,
          .normalized = config.flag(config.either("norm_topk_prob", "moe_renormalize"), true),
          .scale = read_scale(config, "routed_scaling_factor", defaults.scale)};
}

std::vector<bool> read_sparse_layers(const Config& config, int dense_layers) {
  if (config.has("mlp_layer_types")) return read_layer_types(config, "dense", "mlp_layer_types", "sparse");
  const int first = config.count_or_zero("first_k_dense_replace", dense_layers);
  std::vector<bool> sparse(config.count("num_hidden_layers"));
  for (int i = first; i < std::ssize(sparse); ++i) sparse[i] = i % config.count("moe_layer_freq", 1) == 0;
  return sparse;
}

std::unique_ptr<Layer> build_mlp(Inventory& inventory, const Config& config, const std::string& block,
                                 bool bias) {
  require_silu(config);
  return std::make_unique<Mlp>(inventory, block + ".mlp",
                               MlpConfig{config.size("hidden_size"), config.size("intermediate_size"), bias});
}

}  // namespace krait
