#pragma once

#include <filesystem>
#include <vector>

#include "engine/request.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// How a checkpoint's authors mean it to generate.
struct GenerationConfig {
  // Every one that generation_config.json, config.json or the tokenizer names. Chat models often name the
  // end of a turn in one of them and the end of a document in another. A GGUF file has lost most
  // of those, so its special tokens also count if they are spelt as such ends are.
  std::vector<TokenId> eos_tokens;
  SamplingParams sampling;
};

// Without `with_sampling`, the sampling is OpenAI's default.
GenerationConfig read_generation_config(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                        bool with_sampling);

}  // namespace krait
