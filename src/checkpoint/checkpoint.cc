#include "checkpoint/checkpoint.h"

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/conversion.h"
#include "checkpoint/safetensors.h"

namespace krait {

Config read_config(const std::filesystem::path& checkpoint, std::string_view overrides) {
  if (!is_gguf(checkpoint)) return Config::from_file(checkpoint / "config.json", overrides);
  return Config::from_json(restore_config(GgufModel(checkpoint)),
                           checkpoint.string() + ", in config.json's terms: ", overrides);
}

bool has_weights(const std::filesystem::path& checkpoint) {
  return is_gguf(checkpoint) || has_safetensors(checkpoint);
}

TensorIndex read_tensors(const std::filesystem::path& checkpoint) {
  return is_gguf(checkpoint) ? restore_tensors(GgufModel(checkpoint)) : read_safetensors(checkpoint);
}

}  // namespace krait
