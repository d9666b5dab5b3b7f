#include "text/reply/literal.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\nrtbf";
constexpr std::string_view kEscapedBytes = "\"\\\n\r\t\b\f";
constexpr size_t kMaxDepth = kMaxJsonDepth - 16;  // a call comes back nested in a later request

Parse read_code(Scanner& in, std::string_view prefix, size_t digits, uint32_t& code) {
  const size_t start = in.position();
  if (!co_await in.takes(prefix)) co_return false;
  std::string hex;
  while (hex.size() < digits) {
    if (!std::isxdigit(co_await in.peek())) break;
    hex += in.take();
  }
  std::from_chars(hex.data(), hex.data() + hex.size(), code, 16);
  if (hex.size() < digits) in.rewind(start);
  co_return hex.size() == digits;
}

Parse read_coded_character(Scanner& in, std::string& json) {
  uint32_t code = 0;
  if (!(co_await read_code(in, "\\u", 4, code) || co_await read_code(in, "\\x", 2, code) ||
        co_await read_code(in, "\\U", 8, code))) {
    co_return false;
  }
  if (code >> 10 == 0xD800 >> 10) {
    const size_t after_high = in.position();
    uint32_t low = 0;
    if (co_await read_code(in, "\\u", 4, low) && low >> 10 == 0xDC00 >> 10) {
      code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
    } else {
      in.rewind(after_high);
    }
  }
  std::string bytes;
  append_character(code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0xFFFD : code, bytes);
  for (const char byte : bytes) append_escaped(byte, json);
  co_return true;
}

// An unknown escape keeps its backslash, as in Python.
Parse read_escape(Scanner& in, std::string& json) {
  if (co_await read_coded_character(in, json)) co_return true;
  in.take();
  const int letter = co_await in.peek();
  if (kEscapeLetters.contains(static_cast<char>(letter))) {
    json += {'\\', in.take()};
  } else if (letter == '\'' || letter == '/') {
    json += in.take();
  } else if (letter != Scanner::kEnd) {
    json += "\\\\";
  }
  co_return true;
}

bool is_json_number(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value)) return false;
  if (word.starts_with('-')) word.remove_prefix(1);
  const auto is_digit = [&](size_t at) { return at < word.size() && word[at] >= '0' && word[at] <= '9'; };
  const size_t point = word.find('.');
  return is_digit(0) && !(word[0] == '0' && is_digit(1)) && (point == word.npos || is_digit(point + 1));
}

Parse read_scalar(Scanner& in, std::string& json) {
  std::string word;
  for (;;) {
    const int byte = co_await in.peek();
    if (!std::isalnum(byte) && byte != '-' && byte != '+' && byte != '.') break;
    word += in.take();
  }
  if (word == "True" || word == "False") word[0] = static_cast<char>(std::tolower(word[0]));
  if (word == "None") word = "null";
  const bool is_valid = word == "true" || word == "false" || word == "null" || is_json_number(word);
  if (is_valid) json += word;
  co_return is_valid;
}

// From after the opening bracket.
Parse read_items(Scanner& in, std::string& json, std::string_view closer, size_t depth) {
  const bool is_object = closer == "}";
  json += is_object ? '{' : '[';
  for (bool is_first = true;; is_first = false) {
    const bool is_separated = is_first || co_await in.takes_token(",");
    if (co_await in.takes_token(closer)) break;
    if (!is_separated) co_return false;
    if (!is_first) json += ',';
    if (is_object) {
      if (!(co_await read_string(in, json) && co_await in.takes_token(":"))) co_return false;
      json += ':';
    }
    if (!co_await read_literal(in, json, depth + 1)) co_return false;
  }
  json += is_object ? '}' : ']';
  co_return true;
}

}  // namespace

Parse read_literal(Scanner& in, std::string& json, size_t depth) {
  if (depth > kMaxDepth) co_return false;
  co_await in.skip_space();
  if (co_await in.takes("{")) co_return co_await read_items(in, json, "}", depth);
  if (co_await in.takes("[")) co_return co_await read_items(in, json, "]", depth);
  if (co_await in.takes("(")) co_return co_await read_items(in, json, ")", depth);
  const int first = co_await in.peek();
  if (first == '"' || first == '\'') co_return co_await read_string(in, json);
  co_return co_await read_scalar(in, json);
}

Parse read_string(Scanner& in, std::string& json, const std::function<Parse()>* closes) {
  co_await in.skip_space();
  const int first = co_await in.peek();
  if (first != '"' && first != '\'') co_return false;
  const std::string triple(3, static_cast<char>(first));
  const bool is_triple = co_await in.takes(triple);
  const std::string quote = is_triple ? triple : std::string(1, in.take());
  json += '"';
  for (;;) {
    const size_t here = in.position();
    if (co_await in.takes(quote)) {
      const bool is_closed = closes == nullptr || co_await (*closes)();
      in.rewind(here + (is_closed ? quote.size() : 0));
      if (is_closed) break;
    }
    const int byte = co_await in.peek();
    if (byte == Scanner::kEnd) co_return false;
    if (byte == '\\') {
      co_await read_escape(in, json);
    } else {
      append_escaped(in.take(), json);
    }
  }
  json += '"';
  co_return true;
}

void append_escaped(char byte, std::string& json) {
  if (const size_t known = kEscapedBytes.find(byte); known != std::string_view::npos) {
    json += {'\\', kEscapeLetters[known]};
  } else if (static_cast<unsigned char>(byte) < ' ') {
    json += fmt::format("\\u{:04x}", static_cast<int>(byte));
  } else {
    json += byte;
  }
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) append_escaped(byte, json);
  return json + '"';
}

}  // namespace krait
