#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace krait {

// The first character of some bytes that need not be UTF-8.
struct Utf8Character {
  enum class Status : uint8_t { kValid, kInvalid, kUnfinished };

  Status status;
  size_t size;    // if not valid, of the longest start of a character, and at least 1
  char32_t code;  // only if valid
};

// `bytes` is not empty.
Utf8Character first_character(std::string_view bytes);

// `text` is UTF-8 and not empty.
Utf8Character last_character(std::string_view text);

// How many of the leading bytes are whole, valid characters.
size_t valid_utf8_size(std::string_view bytes);

void append_character(char32_t code, std::string& text);

// Sizes in bytes of the Unicode white space at either end of UTF-8 text.
size_t leading_space_size(std::string_view text);
size_t trailing_space_size(std::string_view text);

}  // namespace krait
