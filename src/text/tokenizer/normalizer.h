#pragma once

#include <span>
#include <string>
#include <variant>

#include "text/prompt.h"
#include "text/tokenizer/regex.h"

namespace krait {
namespace normalizer {

struct UnicodeForm {
  bool compose;        // NFC and NFKC
  bool compatibility;  // NFKC and NFKD
};

struct Lowercase {};

struct Replace {
  Regex pattern;
  std::string content;
};

struct Prepend {
  std::string content;
};

struct Strip {
  bool left;
  bool right;
};

using Step = std::variant<UnicodeForm, Lowercase, Replace, Prepend, Strip>;

}  // namespace normalizer

// Rewrites the text. What is made from quoted text is quoted.
void normalize(std::span<const normalizer::Step> steps, Prompt& prompt);

}  // namespace krait
