#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Null, with a code in `error`, for a bad pattern.
std::shared_ptr<pcre2_code> compile(std::string_view pattern, int& error) {
  constexpr uint32_t kOptions =
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ALT_EXTENDED_CLASS | PCRE2_NEVER_BACKSLASH_C;
  PCRE2_SIZE offset = 0;
  const auto* units = reinterpret_cast<PCRE2_SPTR>(pattern.data());
  return {pcre2_compile(units, pattern.size(), kOptions, &error, &offset, nullptr), pcre2_code_free};
}

// Rewrites what Oniguruma and PCRE2 read differently.
class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() && {
    while (!rest_.empty()) {
      if (class_depth_ > 0) {
        class_item();
      } else {
        item();
      }
    }
    return std::move(out_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_character() { return take(rest_.empty() ? 0 : first_character(rest_).size); }

  // Up to the next closing brace, which is dropped.
  std::string_view take_braced() {
    const std::string_view inside = take(rest_.find('}'));
    take(1);
    return inside;
  }

  void item() {
    const std::string_view character = take_character();
    if (character == "{" && counted_repeat()) return;
    atom_ = out_.size();
    if (character == "\\") return escape();
    if (character == "[") return open_class();
    out_ += character;
    if (character == "(") {
      groups_.push_back(atom_);
      if (rest_.starts_with('?')) group_options();
    } else if (character == ")" && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    }
  }

  // The option that lets a dot match a line break is m, not s.
  void group_options() {
    for (const char option : take(rest_.find_first_not_of("imx-", 1))) out_ += option == 'm' ? 's' : option;
  }

  // x{1,3}+ and x{3}? repeat the repetition, and are not possessive or lazy.
  bool counted_repeat() {
    const size_t size = rest_.find_first_not_of("0123456789,");
    if (size == 0 || size == std::string_view::npos || rest_[size] != '}') return false;
    const std::string_view counts = take_braced();
    out_ += fmt::format("{{{}}}", counts);
    if (rest_.starts_with('+') || (rest_.starts_with('?') && !counts.contains(','))) {
      out_.insert(atom_, "(?:") += ')';
    }
    return true;
  }

  void open_class() {
    ++class_depth_;
    out_ += '[';
    if (rest_.starts_with('^')) out_ += take(1);
    if (rest_.starts_with(']')) (out_ += '\\') += take(1);
  }

  // Of the set operators, only && is one to Oniguruma.
  void class_item() {
    const std::string_view character = take_character();
    if (character == "\\") return escape();
    if (character == "[") return open_class();
    if (character == "]") --class_depth_;
    if (character == "|" || character == "~" || (character == "-" && out_.ends_with('-'))) out_ += '\\';
    out_ += character;
  }

  void escape() {
    const std::string_view name = take_character();
    const char letter = name.empty() ? '\0' : name[0];
    const std::string_view negation = letter >= 'A' && letter <= 'Z' ? "^" : "";
    if (letter == 's' || letter == 'S') {
      out_ += fmt::format("\\p{{{}White_Space}}", negation);  // PCRE2's \s also has U+180E
    } else if (letter == 'w' || letter == 'W') {
      const std::string_view numerals = class_depth_ == 0 ? "²³¹¼½¾" : "";  // from Oniguruma's Latin-1 table
      out_ += fmt::format(R"([{}\p{{Alphabetic}}\p{{M}}\p{{Nd}}\p{{Pc}}{}])", negation, numerals);
    } else if (letter == 'h' || letter == 'H') {
      out_ += fmt::format("[{}0-9A-Fa-f]", negation);
    } else if (letter == 'v') {
      out_ += "\\x0B";
    } else if (letter == 'u') {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else if (std::string_view("pPx").contains(letter) && rest_.starts_with('{')) {
      take(1);
      braced_escape(letter, take_braced());
    } else {
      (out_ += '\\') += name;
    }
  }

  // To PCRE2 a bare script name also means the characters that the script shares with others.
  void braced_escape(char letter, std::string_view name) {
    const std::string_view negation = name.substr(0, name.starts_with('^') ? 1 : 0);
    const std::string script = fmt::format("\\{}{{{}sc:{}}}", letter, negation, name.substr(negation.size()));
    int error = 0;
    out_ += compile(script, error) ? script : fmt::format("\\{}{{{}}}", letter, name);
  }

  std::string_view rest_;
  std::string out_;
  size_t atom_ = 0;             // where in out_ the item that a quantifier would repeat begins
  std::vector<size_t> groups_;  // the same, of the open groups
  int class_depth_ = 0;
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  int error = 0;
  code_ = compile(Translator(pattern).translate(), error);
  if (!code_) throw Error("the pattern {:.200?} is not supported: {}", pattern, describe(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (byte > ' ' && std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return Regex(pattern);
}

std::optional<ByteRange> Regex::find(std::string_view text, size_t from, bool may_be_empty_there) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  thread_local const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Backtracking may grow with the text, as over a run of spaces, but no faster.
  pcre2_set_match_limit(limits.get(), std::min<size_t>(10'000'000 + 16 * text.size(), UINT32_MAX));
  const auto search = [&](uint32_t options) {
    options |= PCRE2_NO_UTF_CHECK | (may_be_empty_there ? 0 : PCRE2_NOTEMPTY_ATSTART);
    const auto* units = reinterpret_cast<PCRE2_SPTR>(text.data());
    return pcre2_match(code_.get(), units, text.size(), from, options, found.get(), limits.get());
  };
  int result = search(0);
  // A long repetition of a group outgrows the compiled code's stack. The interpreter's is on the heap.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) throw Error("the tokenizer's pattern cannot split this text: {}", describe(result));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(found.get());
  return ByteRange{offsets[0], offsets[1]};
}

}  // namespace krait
