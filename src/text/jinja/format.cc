#include "text/jinja/format.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/numbers.h"
#include "text/jinja/print.h"

namespace krait::jinja {
namespace {

std::optional<size_t> parse_count(std::string_view digits) {
  uint8_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  return error == std::errc() && end == digits.end() ? std::optional<size_t>(count) : std::nullopt;
}

// `conversion` is what follows the percent sign.
void append_converted(Text& out, std::string_view conversion, const Value& value) {
  if (conversion == "s") return out.append(to_text(value));
  if (conversion == "r") return append_repr(out, value);
  if (conversion == "f") conversion = ".6f";
  const bool is_whole = conversion == "d" || conversion == "i";
  const bool is_fixed = conversion.starts_with('.') && conversion.ends_with('f');
  const auto decimals = is_fixed ? parse_count(conversion.substr(1, conversion.size() - 2)) : std::nullopt;
  if (!is_whole && !decimals) unsupported(fmt::format("the format '%{}'", conversion));
  if (!value.number()) value.reject("a number");
  if (is_whole) return append_repr(out, truncate(value));
  out.append(std::isnan(*value.number()) ? "nan" : fmt::format("{:.{}f}", *value.number(), *decimals));
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  if (pattern.is_markup()) unsupported("formatting markup");
  const auto* list = values.get_if<List>();
  const bool is_tuple = list != nullptr && list->type() == List::Type::kTuple;
  const List items = is_tuple ? *list : List(std::vector{values});
  const std::string_view bytes = pattern.view();
  Text out;
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = bytes.find('%'); at != bytes.npos; at = bytes.find('%', copied)) {
    out.append(pattern.substr(copied, at));
    const size_t last = bytes.find_first_not_of("0123456789.+-# *", at + 1);
    if (last == bytes.npos) throw Error("incomplete format");
    copied = character_at(bytes, last).end;
    const std::string_view conversion = bytes.substr(at + 1, copied - at - 1);
    if (conversion == "%") {
      out.append(pattern.substr(last, copied));
    } else {
      if (used == items.size()) throw Error("not enough arguments for the format");
      append_converted(out, conversion, items[used++]);
    }
  }
  // Python takes whatever has items for a mapping, whose members need not be used.
  const bool is_mapping =
      values.is<Dict>() || values.is<Undefined>() || (list && !is_tuple && !list->is_dict_view());
  if (used < items.size() && !is_mapping) throw Error("too many arguments for the format");
  out.append(pattern.substr(copied, bytes.size()));
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.view();
  Text out;
  size_t next = 0;
  size_t copied = 0;
  for (size_t at = bytes.find_first_of("{}"); at != bytes.npos; at = bytes.find_first_of("{}", copied)) {
    const bool is_doubled = at + 1 < bytes.size() && bytes[at + 1] == bytes[at];
    out.append(pattern.substr(copied, at + (is_doubled ? 1 : 0)));
    const size_t close = is_doubled ? at + 1 : bytes.find('}', at);
    if (close == at || close == bytes.npos) throw Error("a single '{}' in a format", bytes[at]);
    copied = close + 1;
    if (is_doubled) continue;
    const Text field = pattern.substr(at + 1, close);
    if (field.view().find_first_of(":!.[{") != bytes.npos)
      unsupported(fmt::format("the format '{{{}}}'", field.view()));
    const auto index = field.empty() ? next++ : parse_count(field.view());
    const bool is_positional = index && *index < arguments.positional.size();
    const Value* value = is_positional ? &arguments.positional[*index] : arguments.named.find(field);
    if (value == nullptr) throw Error("no argument for '{{{}}}' in a format", field.view());
    out.append(to_text(*value));
  }
  out.append(pattern.substr(copied, bytes.size()));
  return out;
}

}  // namespace krait::jinja
