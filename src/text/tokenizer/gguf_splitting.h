#pragma once

#include <array>
#include <string_view>

namespace krait {

// A GGUF file only names how its byte-level tokenizer cuts text into words. This is what the tokenizer.json
// of the models that carry the name says.
struct GgufSplitting {
  std::string_view names;                    // between spaces
  std::array<std::string_view, 6> patterns;  // each isolates its matches in the pieces of the one before
  bool composes = false;                     // to NFC
  bool whole_words = false;
  bool adds_bos = false;  // where the file does not say
};

// By the value of tokenizer.ggml.pre. Null for one that is not known.
const GgufSplitting* find_gguf_splitting(std::string_view name);

}  // namespace krait
