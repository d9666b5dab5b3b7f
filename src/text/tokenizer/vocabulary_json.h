#pragma once

#include <string>

#include "text/tokenizer/word_model.h"

namespace krait {

// Reads the vocabulary and the merges, which are nearly all of a tokenizer.json, straight into `model`.
// Returns the JSON text without them.
std::string extract_vocabulary(std::string json, WordModelSpec& model);

}  // namespace krait
