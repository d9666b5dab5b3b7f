#include "launch/flags/word.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "launch/text.h"

namespace krait::launch {

std::vector<Word> to_words(std::span<const std::string> texts) {
  std::vector<Word> words;
  words.reserve(texts.size());
  for (const std::string& text : texts) words.push_back({text});
  return words;
}

Word after_equals(const Word& word) {
  Word value{word.text.substr(word.text.find('=') + 1)};
  if (word.known()) return value;
  value.unexpanded = word.unexpanded.substr(word.unexpanded.find('=') + 1);
  if (word.unexpanded.starts_with('\'')) value.unexpanded.insert(0, "'");
  return value;
}

std::string shell_quote(std::string_view text) {
  const auto is_plain = [](unsigned char byte) {
    return std::isalnum(byte) || std::string_view("_@%+=:,./-").contains(static_cast<char>(byte));
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  const bool escapes = std::ranges::any_of(text, [](unsigned char byte) { return std::iscntrl(byte); });
  std::string quoted = escapes ? "$'" : "'";
  for (const unsigned char byte : text) {
    if (std::iscntrl(byte) || (escapes && (byte == '\'' || byte == '\\'))) {
      quoted += fmt::format("\\x{:02x}", byte);
    } else if (byte == '\'') {
      quoted += "'\\''";
    } else {
      quoted += static_cast<char>(byte);
    }
  }
  return quoted + "'";
}

std::string shell_quote(const Word& word) { return word.known() ? shell_quote(word.text) : word.unexpanded; }

bool names_secret(std::string_view name) {
  const std::string lower = lower_case(name);
  // The two configurations hold storage credentials and the watermark's key.
  constexpr std::string_view kEndings = "key token password secret backend-extra-config watermark-config";
  return std::ranges::any_of(split(kEndings), [&](std::string_view end) { return lower.ends_with(end); });
}

}  // namespace krait::launch
