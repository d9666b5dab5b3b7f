#include "text/jinja/string_methods.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/format.h"
#include "text/jinja/strings.h"

namespace krait::jinja {
namespace {

// Markup would escape the arguments of the methods that call this.
const Text& plain(const Value& subject) {
  if (subject.text().is_markup()) unsupported("this method of markup");
  return subject.text();
}

// The part of a string that a search with the optional `start` and `end` looks at.
struct Window {
  Value sought;
  size_t begin = 0;
  std::optional<Text> text;  // nothing if the bounds cross
};

Window window_of(const Text& text, const Arguments& arguments) {
  const Parameters parameters(arguments, {"sub", "start", "end"});
  const int64_t start = parameters.get(1).is<None>() ? 0 : parameters.get(1).index();
  const size_t end = parameters.get(2).is<None>() ? text.size() : text.offset_of(parameters.get(2).index());
  Window window{parameters.required(0), text.offset_of(start)};
  const bool past_end = start > 0 && text.offset_of(start - 1) == text.size();
  if (window.begin <= end && !past_end) window.text = text.substr(window.begin, end);
  return window;
}

bool has_affix(const Text& text, const Text& affix, Side side) {
  Budget::spend_bytes(affix.size());
  return side == Side::kLeft ? text.view().starts_with(affix.view()) : text.view().ends_with(affix.view());
}

template <Side side>
Value test_affix(const Value& subject, const Arguments& arguments) {
  const Window window = window_of(subject.text(), arguments);
  const bool is_tuple = window.sought.type_name() == "tuple";
  for (const Value& choice : is_tuple ? iterate(window.sought) : List(std::vector{window.sought})) {
    const Text& affix = choice.text();
    if (window.text && has_affix(*window.text, affix, side)) return true;
  }
  return false;
}

template <Side side>
Value remove_affix(const Value& subject, const Arguments& arguments) {
  const Text& text = subject.text();
  const Text affix = Parameters(arguments, {"affix"}).required(0).text();
  if (!has_affix(text, affix, side)) return text;
  return side == Side::kLeft ? text.substr(affix.size(), text.size())
                             : text.substr(0, text.size() - affix.size());
}

template <Side side>
Value find_method(const Value& subject, const Arguments& arguments) {
  const Window window = window_of(subject.text(), arguments);
  const Text& part = window.sought.text();
  if (!window.text) return Integer{-1};
  const auto at = side == Side::kLeft ? find(*window.text, part, 0) : find_last(*window.text, part);
  return at ? Integer{subject.text().substr(0, window.begin + *at).length()} : -1;
}

template <Side side>
Value index_method(const Value& subject, const Arguments& arguments) {
  Value index = find_method<side>(subject, arguments);
  if (index.index() < 0) throw Error("substring not found");
  return index;
}

Value count_method(const Value& subject, const Arguments& arguments) {
  const Window window = window_of(subject.text(), arguments);
  const Text& part = window.sought.text();
  if (!window.text) return Integer{0};
  return Integer{part.empty() ? window.text->length() + 1
                              : split(*window.text, part, -1, Side::kLeft).size() - 1};
}

template <Side side>
Value strip_method(const Value& subject, const Arguments& arguments) {
  return strip(subject.text(), Parameters(arguments, {"chars"}).get(0), side);
}

template <Side side>
Value split_method(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"sep", "maxsplit"});
  return split(subject.text(), parameters.get(0), parameters.get(1, Integer{-1}).index(), side);
}

template <Side side>
Value partition_method(const Value& subject, const Arguments& arguments) {
  const Text& text = plain(subject);
  const Text separator = Parameters(arguments, {"sep"}).required(0).text();
  const List halves = split(text, separator, 1, side);
  if (halves.size() == 2) {
    const size_t at = halves[0].text().size();
    return List({halves[0], text.substr(at, at + separator.size()), halves[1]}, List::Type::kTuple);
  }
  const List whole({text, Text(), Text()}, List::Type::kTuple);
  return side == Side::kLeft ? whole : whole.reversed();
}

Value splitlines_method(const Value& subject, const Arguments& arguments) {
  return split_lines(subject.text(), Parameters(arguments, {"keepends"}).flag(0));
}

Value replace_method(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"old", "new", "count"});
  return replace(plain(subject), parameters.required(0).text(), parameters.required(1).text(),
                 parameters.get(2, Integer{-1}).index());
}

Value join_method(const Value& subject, const Arguments& arguments) {
  const List items = iterate(Parameters(arguments, {"iterable"}).required(0));
  for (const Value& item : items) {
    if (!item.is<Text>()) item.reject("strings to join");
  }
  return join(items, plain(subject));
}

Value format_method(const Value& subject, const Arguments& arguments) {
  return format_braces(plain(subject), arguments);
}

Text title_method(const Text& text) {
  return title(text, Case::kTitle, [](char32_t code) { return !is_cased(code); });
}

bool is_digit(char32_t code) {
  if (code >= 0x80 && !is_cased(code) && !is_space(code)) unsupported("testing for digits outside ASCII");
  return code >= '0' && code <= '9';
}

bool is_alphanumeric(char32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*predicate)(char32_t)>
bool consists_of(const Text& text) {
  Budget::spend(text.size());
  for (size_t at = 0; at < text.size(); at = character_at(text.view(), at).end) {
    if (!predicate(character_at(text.view(), at).code)) return false;
  }
  return !text.empty();
}

}  // namespace

Builtins string_methods() {
  return {
      {"capitalize", of_text<capitalize>},
      {"count", count_method},
      {"endswith", test_affix<Side::kRight>},
      {"find", find_method<Side::kLeft>},
      {"format", format_method},
      {"index", index_method<Side::kLeft>},
      {"isalnum", of_text<consists_of<is_alphanumeric>>},
      {"isalpha", of_text<consists_of<is_letter>>},
      {"isdigit", of_text<consists_of<is_digit>>},
      {"islower", of_text<is_all_lower>},
      {"isspace", of_text<consists_of<is_space>>},
      {"isupper", of_text<is_all_upper>},
      {"join", join_method},
      {"lower", of_text<lower>},
      {"lstrip", strip_method<Side::kLeft>},
      {"partition", partition_method<Side::kLeft>},
      {"removeprefix", remove_affix<Side::kLeft>},
      {"removesuffix", remove_affix<Side::kRight>},
      {"replace", replace_method},
      {"rfind", find_method<Side::kRight>},
      {"rindex", index_method<Side::kRight>},
      {"rpartition", partition_method<Side::kRight>},
      {"rsplit", split_method<Side::kRight>},
      {"rstrip", strip_method<Side::kRight>},
      {"split", split_method<Side::kLeft>},
      {"splitlines", splitlines_method},
      {"startswith", test_affix<Side::kLeft>},
      {"strip", strip_method<Side::kBoth>},
      {"title", of_text<title_method>},
      {"upper", of_text<upper>},
  };
}

}  // namespace krait::jinja
