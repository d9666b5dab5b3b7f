#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Characters as Python's str sees them. Offsets count bytes of UTF-8.
namespace krait::jinja {

struct Character {
  char32_t code = 0;  // U+FFFD for a byte that is not UTF-8
  size_t begin = 0;
  size_t end = 0;
};

Character wide_character_at(std::string_view text, size_t begin);

inline Character character_at(std::string_view text, size_t begin) {
  const auto byte = static_cast<unsigned char>(text[begin]);
  return byte < 0x80 ? Character{byte, begin, begin + 1} : wide_character_at(text, begin);
}

Character character_before(std::string_view text, size_t end);
size_t count_characters(std::string_view text);
std::string encode_utf8(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);

// The first offset from `begin` on that is not white space, and the mirror image.
size_t skip_spaces(std::string_view text, size_t begin);
size_t skip_spaces_back(std::string_view text, size_t end);

enum class Case : unsigned char { kLower, kUpper, kTitle };

// One character of `text` in another case. It may become several, and a sigma depends on its neighbours.
std::string recase(std::string_view text, Character character, Case target);

}  // namespace krait::jinja
