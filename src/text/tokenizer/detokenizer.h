#pragma once

#include <string>

#include "base/token.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// Decodes one sequence token by token. Every piece is valid UTF-8, and together they are the text that
// Tokenizer::decode gives.
class Detokenizer {
 public:
  Detokenizer(Tokenizer tokenizer, bool skip_special);

  // The text that `id` completes: empty while a character is unfinished.
  std::string push(TokenId id);

  // What was held back when the sequence ends: U+FFFD for a cut character.
  std::string finish();

 private:
  std::string release(bool is_last);

  Tokenizer tokenizer_;
  bool skip_special_;
  bool is_first_ = true;
  size_t spaces_to_strip_;
  std::string held_;  // the start of a character
};

}  // namespace krait
