#pragma once

#include <filesystem>

#include "text/tokenizer/spec.h"

namespace krait {

// Amends a tokenizer.json with the folder's tokenizer_config.json and special_tokens_map.json, if it has
// them: more added tokens, the end-of-sequence token, and where a Llama tokenizer puts its leading space.
//
// transformers goes further, and swaps the file's split pattern for one built into the class that
// "tokenizer_class" names. Checkpoints often name a class that only resembles theirs (Qwen2's for Qwen3.5,
// GPT-2's for SmolLM2), so here the file's own pattern holds.
void apply_tokenizer_config(const std::filesystem::path& folder, TokenizerSpec& spec);

}  // namespace krait
