#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace krait::launch {

enum class Recurrence : uint8_t { kNone, kGatedDelta, kKimiDelta, kMamba2 };

// What SGLang's rules ask of a model's config.json.
struct ModelFacts {
  std::string architecture;
  Recurrence recurrence = Recurrence::kNone;
  bool latent_attention = false;
  bool sparse_attention = false;
  bool dual_chunk_attention = false;
  int64_t kv_heads = 0;
  int64_t key_head_size = 128;
  int64_t value_head_size = 128;
  int64_t state_chunk = 64;    // tokens between the states that prefill can keep
  int64_t context_length = 0;  // the most that SGLang allows; 0 if the config names none
  std::string state_dtype;     // empty if the config names none
};

// `overrides` is the value of --json-model-override-args, or empty.
ModelFacts read_model_facts(const std::filesystem::path& config, std::string_view overrides);

// One model of each main kind, which stand in where the config is not at hand.
std::span<const ModelFacts> typical_models();

}  // namespace krait::launch
