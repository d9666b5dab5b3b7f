#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <array>

namespace krait {
namespace {

bool is_space(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

Utf8Character first_character(std::string_view bytes) {
  using enum Utf8Character::Status;
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1, 0};

  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {kUnfinished, i, 0};
    const auto next = static_cast<uint8_t>(bytes[i]);
    if (next < low || next > high) return {kInvalid, i, 0};
    code = code << 6 | (next & 0x3F);
  }
  return {kValid, size, code};
}

Utf8Character last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && (text[begin] & 0xC0) == 0x80) --begin;
  return first_character(text.substr(begin));
}

size_t valid_utf8_size(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    const Utf8Character character = first_character(bytes.substr(size));
    if (character.status != Utf8Character::Status::kValid) break;
    size += character.size;
  }
  return size;
}

void append_character(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t leading_space_size(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(first_character(rest).code))
    rest.remove_prefix(first_character(rest).size);
  return text.size() - rest.size();
}

size_t trailing_space_size(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(last_character(rest).code)) rest.remove_suffix(last_character(rest).size);
  return text.size() - rest.size();
}

}  // namespace krait
