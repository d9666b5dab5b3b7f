#pragma once

#include <map>
#include <string>

#include "checkpoint/gguf/gguf_file.h"
#include "text/tokenizer/spec.h"

namespace krait {

// Rebuilds the tokenizer that a GGUF file was converted from. A kind that is not supported is refused by
// name.
TokenizerSpec read_gguf_tokenizer(const GgufFile& file);

// The spellings of the tokens that have a role, by the names that transformers uses: "bos_token" -> "<s>".
std::map<std::string, std::string> read_gguf_roles(const GgufFile& file);

}  // namespace krait
