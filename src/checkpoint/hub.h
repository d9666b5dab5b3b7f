#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace krait {

enum class HubFetch : uint8_t {
  kModel,    // configuration, tokenizer, chat template and weights
  kText,     // all that but the weights
  kConfig,   // config.json alone
  kNothing,  // no network: whatever snapshot the cache holds
};

struct HubOptions {
  std::string revision = "main";       // a branch, tag or commit
  std::filesystem::path download_dir;  // in place of the Hugging Face cache, if not empty
  HubFetch fetch = HubFetch::kModel;
};

// The folder or GGUF file that holds a model. A path is returned as it is, but a folder without a config.json
// stands for the one GGUF model in it. A name such as Qwen/Qwen3.5-0.8B is looked up on the Hugging Face hub,
// and what the cache lacks is downloaded, with progress on stderr. A tag after the name or folder, as in
// NAME:Q4_K_M, picks one of its GGUF models, which only kModel downloads.
std::filesystem::path resolve_model_path(const std::string& model, const HubOptions& options);

}  // namespace krait
