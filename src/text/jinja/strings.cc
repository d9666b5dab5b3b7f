#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace krait::jinja {
namespace {

// The character at one end of a text that is not empty.
Character outermost(const Text& text, Side side) {
  return side == Side::kLeft ? character_at(text.view(), 0) : character_before(text.view(), text.size());
}

template <class Predicate>
Text drop_while(Text text, Side side, Predicate predicate) {
  while (!text.empty()) {
    Budget::spend(1);
    const Character character = outermost(text, side);
    if (!predicate(character.code)) break;
    text = side == Side::kLeft ? text.substr(character.end, text.size()) : text.substr(0, character.begin);
  }
  return text;
}

// Takes one word off `rest` together with the space behind it.
Text take_word(Text& rest, Side from) {
  const Text after = drop_while(rest, from, [](char32_t code) { return !is_space(code); });
  Text word = from == Side::kLeft ? rest.substr(0, rest.size() - after.size())
                                  : rest.substr(after.size(), rest.size());
  rest = drop_while(after, from, is_space);
  return word;
}

// Takes one field off `rest` together with its separator, if there is one.
std::optional<Text> take_field(Text& rest, const Text& separator, Side from) {
  const auto at = from == Side::kLeft ? find(rest, separator, 0) : find_last(rest, separator);
  if (!at) return std::nullopt;
  Text field = rest.substr(0, *at);
  rest = rest.substr(*at + separator.size(), rest.size());
  if (from == Side::kRight) std::swap(field, rest);
  return field;
}

void add_piece(std::vector<Value>& pieces, Text piece) {
  Budget::spend_bytes(sizeof(Value));
  pieces.emplace_back(std::move(piece));
}

template <class CaseOf>
Text change_case(const Text& text, CaseOf case_of) {
  Budget::spend(text.size());
  Text out;
  out.append_rewritten(text, [&](Character character) -> std::optional<std::string> {
    std::string other = recase(text.view(), character, case_of(character));
    if (other == text.view().substr(character.begin, character.end - character.begin)) return std::nullopt;
    return other;
  });
  return out.as_markup(text.is_markup());
}

bool is_in_case(const Text& text, bool (*in_case)(char32_t)) {
  const Text rest = drop_while(text, Side::kLeft, [](char32_t code) { return !is_cased(code); });
  const auto fits = [&](char32_t code) { return !is_cased(code) || in_case(code); };
  return !rest.empty() && drop_while(rest, Side::kLeft, fits).empty();
}

}  // namespace

std::optional<size_t> find(const Text& text, const Text& part, size_t from) {
  // Unlike string_view::find, memmem is linear for any input.
  const char* start = text.view().data();
  const auto* found =
      static_cast<const char*>(memmem(start + from, text.size() - from, part.view().data(), part.size()));
  Budget::spend_bytes((found ? found - start + part.size() : text.size()) - from);
  return found ? std::optional<size_t>(found - start) : std::nullopt;
}

std::optional<size_t> find_last(const Text& text, const Text& part) {
  const size_t at = text.view().rfind(part.view());
  const bool found = at != std::string_view::npos;
  Budget::spend_bytes(text.size() - (found ? at : 0));
  return found ? std::optional(at) : std::nullopt;
}

Text strip(const Text& text, const Value& characters, Side side) {
  const Text* set = characters.is<None>() ? nullptr : &characters.text();
  const auto is_stripped = [&](char32_t code) {
    return set ? find(*set, Text(encode_utf8(code)), 0).has_value() : is_space(code);
  };
  const Text rest = side == Side::kRight ? text : drop_while(text, Side::kLeft, is_stripped);
  return side == Side::kLeft ? rest : drop_while(rest, Side::kRight, is_stripped);
}

List split(const Text& text, const Value& separator, int64_t limit, Side from) {
  std::vector<Value> pieces;
  Text rest = text;
  if (separator.is<None>()) {
    rest = drop_while(rest, from, is_space);
    for (; !rest.empty() && limit != 0; --limit) add_piece(pieces, take_word(rest, from));
    if (!rest.empty()) add_piece(pieces, rest);
  } else {
    if (separator.text().empty()) throw Error("empty separator");
    for (; limit != 0; --limit) {
      const auto field = take_field(rest, separator.text(), from);
      if (!field) break;
      add_piece(pieces, *field);
    }
    add_piece(pieces, rest);
  }
  if (from == Side::kRight) std::ranges::reverse(pieces);
  return List(std::move(pieces));
}

List split_lines(const Text& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  Budget::spend_bytes(bytes.size());
  std::vector<Value> lines;
  size_t begin = 0;
  for (size_t offset = 0; offset < bytes.size();) {
    const Character character = character_at(bytes, offset);
    offset = character.end;
    if (!is_line_break(character.code)) continue;
    if (bytes.substr(character.begin).starts_with("\r\n")) ++offset;
    add_piece(lines, text.substr(begin, keep_ends ? offset : character.begin));
    begin = offset;
  }
  if (begin < bytes.size()) add_piece(lines, text.substr(begin, bytes.size()));
  return List(std::move(lines));
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
  Text out;
  size_t copied = 0;
  for (size_t from = 0; limit != 0; --limit) {
    const auto at = find(text, old, from);
    if (!at) break;
    out.append(text.substr(copied, *at));
    out.append(replacement);
    copied = *at + old.size();
    if (copied == text.size()) break;
    from = old.empty() ? character_at(text.view(), copied).end : copied;
  }
  out.append(text.substr(copied, text.size()));
  return out;
}

Text join(const List& items, const Text& separator) {
  Text out;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(separator);
    out.append(to_text(items[i]));
  }
  return out;
}

Text lower(const Text& text) {
  return change_case(text, [](Character) { return Case::kLower; });
}

Text upper(const Text& text) {
  return change_case(text, [](Character) { return Case::kUpper; });
}

Text capitalize(const Text& text) {
  return title(text, Case::kTitle, [](char32_t) { return false; });
}

Text title(const Text& text, Case initial, bool (*parts_words)(char32_t)) {
  bool starts_word = true;
  return change_case(text, [&](Character character) {
    return std::exchange(starts_word, parts_words(character.code)) ? initial : Case::kLower;
  });
}

bool is_all_lower(const Text& text) { return is_in_case(text, is_lower); }

bool is_all_upper(const Text& text) { return is_in_case(text, is_upper); }

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  Text out;
  out.append_rewritten(text, [](Character character) -> std::optional<std::string> {
    if (character.code == '&') return "&amp;";
    if (character.code == '<') return "&lt;";
    if (character.code == '>') return "&gt;";
    if (character.code == '"') return "&#34;";
    if (character.code == '\'') return "&#39;";
    return std::nullopt;
  });
  return out.as_markup(true);
}

Text indentation(const Value& width) {
  return width.is<Text>() ? width.text() : multiply(Text(" "), width).text();
}

}  // namespace krait::jinja
