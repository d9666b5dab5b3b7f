#include "models/latent_config.h"

#include <cmath>

namespace krait {

LatentAttentionConfig read_latent_attention(const ModelSpec& spec, const std::string& module) {
  const Config& config = spec.config;
  if (config.has("index_topk"))
    config.refuse("index_topk", "asks for sparse attention, which is not implemented");
  const LatentShape shape{.heads = config.count("num_attention_heads"),
                          .latent_dim = config.count("kv_lora_rank", 512),
                          .plain_dim = config.count("qk_nope_head_dim"),
                          .rotary_dim = config.count("qk_rope_head_dim", 64),
                          .value_dim = config.count("v_head_dim"),
                          .kv_type = spec.kv_type};
  return {.hidden = config.size("hidden_size"),
          .shape = shape,
          .query_rank = config.size("q_lora_rank", 0),
          .bias = config.flag("attention_bias", false),
          .latent_norm = {.epsilon = 1e-6F},  // the models' code does not pass rms_norm_eps to these
          .scale = 1 / std::sqrt(static_cast<float>(shape.query_dim())),
          .stored_by_head = spec.has_tensor(module + ".k_b_proj.weight"),
          .path = spec.deterministic ? LatentPath::kAbsorbed : LatentPath::kCheaper};
}

}  // namespace krait
