#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace krait::launch {

inline constexpr std::string_view kMask = "REDACTED";

// One word of a command, as the program would receive it.
struct Word {
  std::string text;
  // If part of the word is a variable without a value: the whole word in shell syntax. `text` then shows
  // that part as ${NAME}.
  std::string unexpanded;

  bool known() const { return unexpanded.empty(); }
  // A variable and nothing else, so that showing it gives no value away.
  bool only_names_variable() const {
    return !known() && text.starts_with("${") && text.find('}') == text.size() - 1;
  }
};

std::vector<Word> to_words(std::span<const std::string> texts);

// What follows the first = of a word such as --flag=value or NAME=value.
Word after_equals(const Word& word);

// One line that a shell reads back as the same word.
std::string shell_quote(std::string_view text);
std::string shell_quote(const Word& word);

// Whether a flag or variable of this name holds a credential.
bool names_secret(std::string_view name);

}  // namespace krait::launch
