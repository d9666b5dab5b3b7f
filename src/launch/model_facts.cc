#include "launch/model_facts.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace krait::launch {
namespace {

const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

int64_t count(const Json& object, const char* key, int64_t fallback) {
  const Json* value = member(object, key);
  return value != nullptr && value->is_number_integer() && *value > 0 ? value->get<int64_t>() : fallback;
}

Recurrence recurrence_of(const Json& text, std::string_view architecture) {
  if (member(text, "linear_attn_config") != nullptr) return Recurrence::kKimiDelta;
  if (architecture.starts_with("Qwen3Next") || architecture.starts_with("Qwen3_5") ||
      member(text, "linear_num_value_heads") != nullptr) {
    return Recurrence::kGatedDelta;
  }
  if (architecture.starts_with("GraniteMoeHybrid")) {
    const Json* layers = member(text, "layer_types");
    const auto is_mamba = [](const Json& type) { return type == "mamba" || type == "linear_attention"; };
    return layers != nullptr && std::ranges::any_of(*layers, is_mamba) ? Recurrence::kMamba2
                                                                       : Recurrence::kNone;
  }
  const auto starts = [&](std::string_view prefix) { return architecture.starts_with(prefix); };
  return starts("NemotronH") || starts("FalconH1") || starts("Mamba2") ? Recurrence::kMamba2
                                                                       : Recurrence::kNone;
}

// The rotary scaling's factor counts only where the config does not say what length it started from.
int64_t context_length_of(const Json& text) {
  const Json* rope = member(text, "rope_scaling");
  if (rope == nullptr) rope = member(text, "rope_parameters");
  const Json* factor = rope != nullptr ? member(*rope, "factor") : nullptr;
  const bool scales = factor != nullptr && factor->is_number() &&
                      !rope->contains("original_max_position_embeddings") &&
                      rope->value("rope_type", Json()) != "llama3";
  for (const char* key :
       {"max_sequence_length", "seq_length", "max_seq_len", "model_max_length", "max_position_embeddings"}) {
    const double length = static_cast<double>(count(text, key, 0)) * (scales ? factor->get<double>() : 1);
    if (length > 0) return static_cast<int64_t>(std::min<double>(length, std::numeric_limits<int>::max()));
  }
  return 0;
}

}  // namespace

ModelFacts read_model_facts(const std::filesystem::path& config, std::string_view overrides) {
  Json root = read_json_file(config);
  if (!overrides.empty()) root.merge_patch(parse_json(overrides, "--json-model-override-args"));
  const Json* architectures = member(root, "architectures");
  if (architectures == nullptr || !architectures->is_array() || architectures->empty() ||
      !architectures->front().is_string()) {
    throw Error("{} names no architecture", config.string());
  }
  const Json* nested = member(root, "text_config");
  const Json& text = nested != nullptr ? *nested : root;

  ModelFacts facts{architectures->front().get<std::string>()};
  facts.recurrence = recurrence_of(text, facts.architecture);
  facts.latent_attention = member(text, "kv_lora_rank") != nullptr;
  facts.sparse_attention = facts.latent_attention && member(text, "index_topk") != nullptr;
  facts.dual_chunk_attention = member(root, "dual_chunk_attention_config") != nullptr;
  const int64_t heads = count(text, "num_attention_heads", 32);
  facts.context_length = context_length_of(text);
  facts.kv_heads = count(text, "num_key_value_heads", heads);
  facts.key_head_size = count(text, "head_dim", count(text, "hidden_size", 4096) / heads);
  facts.value_head_size = count(text, "v_head_dim", facts.key_head_size);
  if (facts.recurrence == Recurrence::kMamba2) facts.state_chunk = 256;
  facts.state_chunk = count(root, "mamba_chunk_size", facts.state_chunk);
  if (const Json* dtype = member(text, "mamba_ssm_dtype"); dtype != nullptr && dtype->is_string()) {
    facts.state_dtype = dtype->get<std::string>();
  }
  return facts;
}

std::span<const ModelFacts> typical_models() {
  static const std::array<ModelFacts, 4> models = {{
      {.architecture = "Qwen3_5ForConditionalGeneration", .recurrence = Recurrence::kGatedDelta},
      {.architecture = "NemotronHForCausalLM", .recurrence = Recurrence::kMamba2, .state_chunk = 256},
      {.architecture = "KimiLinearForCausalLM",
       .recurrence = Recurrence::kKimiDelta,
       .latent_attention = true},
      {.architecture = "DeepseekV3ForCausalLM", .latent_attention = true, .kv_heads = 128},
  }};
  return models;
}

}  // namespace krait::launch
