#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/jinja/limits.h"
#include "text/tokenizer/unicode.h"

namespace krait::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool in_category(char32_t code, std::initializer_list<utf8proc_category_t> categories) {
  return std::ranges::count(categories, utf8proc_category(static_cast<int32_t>(code))) != 0;
}

bool is_case_ignorable(char32_t code) {
  return std::u32string_view(U"'.:·‘’").contains(code) ||
         in_category(code, {UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME, UTF8PROC_CATEGORY_CF,
                            UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_SK});
}

bool ends_word(std::string_view text, Character letter) {
  Character before = letter;
  do {
    if (before.begin == 0) return false;
    before = character_before(text, before.begin);
  } while (is_case_ignorable(before.code));
  if (!is_cased(before.code)) return false;
  Character after = letter;
  do {
    if (after.end == text.size()) return true;
    after = character_at(text, after.end);
  } while (is_case_ignorable(after.code));
  return !is_cased(after.code);
}

}  // namespace

Character wide_character_at(std::string_view text, size_t begin) {
  const Utf8Character first = first_character(text.substr(begin));
  if (first.status != Utf8Character::Status::kValid) return {U'\uFFFD', begin, begin + 1};
  return {first.code, begin, begin + first.size};
}

Character character_before(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return {character_at(text, begin).code, begin, end};
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

std::string encode_utf8(char32_t code) {
  std::string bytes;
  append_character(code, bytes);
  return bytes;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return is_line_break(code) || in_category(code, {UTF8PROC_CATEGORY_ZS});
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7F;
  return !is_space(code) && !in_category(code, {UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF,
                                                UTF8PROC_CATEGORY_CO, UTF8PROC_CATEGORY_CN});
}

bool is_letter(char32_t code) {
  return is_cased(code) || in_category(code, {UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_LO});
}

bool is_lower(char32_t code) { return in_category(code, {UTF8PROC_CATEGORY_LL}); }

bool is_upper(char32_t code) { return in_category(code, {UTF8PROC_CATEGORY_LU}); }

bool is_cased(char32_t code) {
  return in_category(code, {UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT});
}

size_t skip_spaces(std::string_view text, size_t begin) {
  while (begin < text.size()) {
    const Character next = character_at(text, begin);
    if (!is_space(next.code)) break;
    begin = next.end;
  }
  return begin;
}

size_t skip_spaces_back(std::string_view text, size_t end) {
  while (end > 0) {
    const Character last = character_before(text, end);
    if (!is_space(last.code)) break;
    end = last.begin;
  }
  return end;
}

std::string recase(std::string_view text, Character character, Case target) {
  const auto code = static_cast<int32_t>(character.code);
  if (target == Case::kLower) {
    if (code == U'İ') return "i\u0307";
    if (code == U'Σ' && ends_word(text, character)) return "ς";
    return encode_utf8(utf8proc_tolower(code));
  }
  if (is_upper(character.code) && target == Case::kUpper) return encode_utf8(code);
  // A small letter that folds to several, such as ß, also has several capitals.
  std::array<int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || is_upper(character.code)) {
    return encode_utf8(target == Case::kUpper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
  if (target == Case::kTitle) unsupported("the title case of " + encode_utf8(code));
  std::string capitals;
  for (int i = 0; i < count; ++i) capitals += encode_utf8(utf8proc_toupper(folded[i]));
  return capitals;
}

}  // namespace krait::jinja
