#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace krait {

// How the spellings of tokens become text again. The members apply in their order.
struct TokenDecoder {
  struct Replacement {
    std::string from;
    std::string to;
  };

  std::string dropped_from_first;  // a mark that stands for nothing in the first token of a text
  std::vector<Replacement> replacements;
  bool byte_level = false;
  bool byte_fallback = false;  // <0x41> is the byte 0x41
  std::string separator;       // between tokens
  size_t stripped_spaces = 0;  // at most so many are dropped from the start of a text

  std::string to_bytes(std::string_view spelling, bool is_first) const;
};

}  // namespace krait
