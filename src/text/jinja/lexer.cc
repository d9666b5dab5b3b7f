#include "text/jinja/lexer.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/jinja/numbers.h"

namespace krait::jinja {
namespace {

using TokenKind = Token::Kind;

constexpr std::string_view kDigits = "0123456789";

// Every kind of line ending becomes \n, and the one that ends the source is dropped.
std::string normalize(std::string_view source, int& line) {
  std::string text;
  for (size_t at = 0; at < source.size();) {
    const Character character = character_at(source, at);
    const std::string_view bytes = source.substr(at, character.end - at);
    if (character.code >= 0x80 && bytes.size() == 1) throw Error("the text is not UTF-8");
    at = character.end;
    if (bytes == "\r" && source.substr(at).starts_with('\n')) continue;
    text += bytes == "\r" ? "\n" : bytes;
    if (text.back() == '\n') ++line;
  }
  if (text.ends_with('\n')) text.pop_back();
  line = 1;
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() {
    for (size_t tag = find_tag(at_); tag != source_.npos; tag = find_tag(at_)) {
      const char type = source_[tag + 1];
      const auto raw_end = match_tag(tag, "raw");
      read_data_and_opening(tag);
      if (raw_end) {
        read_raw(*raw_end);
      } else if (type == '#') {
        skip_comment();
      } else {
        read_tag(type == '{' ? "{{" : "{%", type == '{' ? "}}" : "%}");
      }
    }
    if (!rest().empty()) emit(TokenKind::kData, rest());
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  bool is_any(size_t at, std::string_view set) const {
    return at < source_.size() && set.contains(source_[at]);
  }
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  void advance_to(size_t end) {
    line_ += static_cast<int>(std::count(source_.begin() + at_, source_.begin() + end, '\n'));
    at_ = end;
  }

  void emit_up_to(TokenKind kind, size_t end) {
    emit(kind, source_.substr(at_, end - at_));
    advance_to(end);
  }

  size_t find_tag(size_t from) const {
    size_t at = source_.find('{', from);
    while (at != source_.npos && !is_any(at + 1, "{%#")) at = source_.find('{', at + 1);
    return at;
  }

  // Where the closing mark of `{% name %}` starts, if that is the tag at `tag`.
  std::optional<size_t> match_tag(size_t tag, std::string_view name) const {
    const size_t word = skip_spaces(source_, tag + (is_any(tag + 2, "+-") ? 3 : 2));
    if (source_[tag + 1] != '%' || !source_.substr(word).starts_with(name)) return std::nullopt;
    const size_t mark = skip_spaces(source_, word + name.size());
    if (!source_.substr(mark + (is_any(mark, "+-") ? 1 : 0)).starts_with("%}")) return std::nullopt;
    return mark;
  }

  void read_data_and_opening(size_t tag) {
    std::string_view data = source_.substr(at_, tag - at_);
    if (is_any(tag + 2, "-")) {
      data = data.substr(0, skip_spaces_back(data, data.size()));
    } else if (!is_any(tag + 2, "+") && source_[tag + 1] != '{') {
      const size_t last_line = data.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(data, last_line) == data.size()) data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(TokenKind::kData, data);
    advance_to(tag + (is_any(tag + 2, "+-") ? 3 : 2));
  }

  // Passes over `mark`, if it is next, and the white space that it strips.
  bool read_closing(std::string_view mark) {
    const bool is_block = mark != "}}";
    const bool has_sign = is_any(at_, is_block ? "+-" : "-");
    if (!rest().substr(has_sign ? 1 : 0).starts_with(mark)) return false;
    size_t end = at_ + mark.size() + (has_sign ? 1 : 0);
    if (source_[at_] == '-') end = skip_spaces(source_, end);
    if (!has_sign && is_block && is_any(end, "\n")) ++end;
    advance_to(end);
    return true;
  }

  void skip_comment() {
    const size_t end = source_.find("#}", at_);
    if (end == source_.npos) throw Error("a comment is not closed");
    advance_to(end > at_ && is_any(end - 1, "+-") ? end - 1 : end);
    read_closing("#}");
  }

  void read_raw(size_t mark) {
    advance_to(source_[mark] == '-' ? skip_spaces(source_, mark + 3) : source_.find('}', mark) + 1);
    for (size_t tag = find_tag(at_); tag != source_.npos; tag = find_tag(tag + 1)) {
      const auto end_mark = match_tag(tag, "endraw");
      if (!end_mark) continue;
      read_data_and_opening(tag);
      advance_to(*end_mark);
      read_closing("%}");
      return;
    }
    throw Error("'raw' has no 'endraw'");
  }

  void read_tag(std::string_view opening, std::string_view closing) {
    emit(TokenKind::kSymbol, opening);
    const int first_line = line_;
    int open_braces = 0;  // the }} that ends two dicts does not end the tag
    while (true) {
      advance_to(skip_spaces(source_, at_));
      if (rest().empty()) throw Error("the '{}' of line {} is not closed", opening, first_line);
      if (const int line = line_; open_braces == 0 && read_closing(closing)) {
        tokens_.push_back({TokenKind::kSymbol, std::string(closing), line});
        return;
      }
      open_braces += is_any(at_, "{") - is_any(at_, "}");
      read_token();
    }
  }

  void read_token() {
    if (is_any(at_, kDigits)) return read_number();
    if (is_any(at_, "'\"")) return read_string();
    if (const size_t end = skip_name(at_); end > at_) return emit_up_to(TokenKind::kName, end);
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (rest().starts_with(symbol)) return emit_up_to(TokenKind::kSymbol, at_ + 2);
    }
    if (!is_any(at_, "+-*/%~[](){}<>=.:|,"))
      throw Error("unexpected character '{}'", encode_utf8(character_at(source_, at_).code));
    emit_up_to(TokenKind::kSymbol, at_ + 1);
  }

  size_t skip_name(size_t at) const {
    while (at < source_.size() && (is_any(at, "_0123456789") || is_letter(character_at(source_, at).code))) {
      at = character_at(source_, at).end;
    }
    return at;
  }

  size_t skip_digits(size_t at) const {
    while (is_any(at, kDigits) || (is_any(at, "_") && is_any(at + 1, kDigits))) ++at;
    return at;
  }

  void read_number() {
    if (source_[at_] == '0' && is_any(at_ + 1, "xXoObB"))
      return emit_up_to(TokenKind::kInteger, skip_name(at_));
    const size_t whole_end = skip_digits(at_);
    size_t end = whole_end;
    if (source_[at_ - 1] != '.') {  // else it is an index, as in rows.0.1
      if (is_any(end, ".") && is_any(end + 1, kDigits)) end = skip_digits(end + 1);
      const size_t exponent = end + (is_any(end + 1, "+-") ? 2 : 1);
      if (is_any(end, "eE") && is_any(exponent, kDigits)) end = skip_digits(exponent);
    }
    emit_up_to(end == whole_end ? TokenKind::kInteger : TokenKind::kFloat, end);
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != source_[at_]) {
      if (source_[at] == '\\' && at + 1 < source_.size()) {
        text += read_escape(++at);
      } else {
        text += source_[at++];
      }
    }
    if (at == source_.size()) throw Error("a string is not closed");
    emit(TokenKind::kString, text);
    advance_to(at + 1);
  }

  // Python's escapes. `at` starts behind the backslash.
  std::string read_escape(size_t& at) const {
    if (is_any(at, "01234567")) {
      const size_t begin = at;
      while (at < begin + 3 && is_any(at, "01234567")) ++at;
      return encode_utf8(static_cast<char32_t>(*parse_integer(source_.substr(begin, at - begin), 8)));
    }
    const char letter = source_[at++];
    if (letter == '\n') return "";
    if (letter == 'N' || (letter & 0x80) != 0)
      unsupported("a backslash before N or a character outside ASCII");
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    if (const size_t i = kLetters.find(letter); i != kLetters.npos) return {"\\'\"\a\b\f\n\r\t\v"[i]};
    const size_t width_index = std::string_view("xuU").find(letter);
    if (width_index == kLetters.npos) return {'\\', letter};
    const size_t begin = at;
    for (; at < begin + (size_t{2} << width_index); ++at) {
      if (!is_any(at, "0123456789abcdefABCDEF")) throw Error("a \\{} escape is cut short", letter);
    }
    const Integer code = *parse_integer(source_.substr(begin, at - begin), 16);
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) unsupported("an escape that is no character");
    return encode_utf8(static_cast<char32_t>(code));
  }

  std::string_view source_;
  int& line_;
  size_t at_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  const std::string text = normalize(source, line);
  return Lexer(text, line).run();
}

}  // namespace krait::jinja
