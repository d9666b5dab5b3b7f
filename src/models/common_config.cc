#include "models/common_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "layers/mlp.h"

namespace krait {

NormStyle read_norm_style(const Config& config) {
  const double epsilon = config.number("rms_norm_eps", 1e-6);
  if (epsilon < 0) config.refuse("rms_norm_eps", "must not be negative");
  return {.epsilon = static_cast<float>(epsilon)};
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

std::unique_ptr<Layer> build_mlp(Inventory& inventory, const Config& config, const std::string& block,
                                 bool bias) {
  if (const std::string activation = config.text("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    config.refuse("hidden_act", fmt::format("is {:?}; only silu is implemented", activation));
  }
  return std::make_unique<Mlp>(inventory, block + ".mlp", config.size("hidden_size"),
                               config.size("intermediate_size"), bias);
}

}  // namespace krait
