#include "text/jinja/print.h"

#include <fmt/format.h>

#include <cmath>

namespace krait::jinja {
namespace {

void append_string_repr(Text& out, const Text& text) {
  const auto has = [&](char mark) { return text.view().contains(mark); };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  if (text.is_markup()) out.append("Markup(");
  out.append(quote);
  out.append_rewritten(text, [&](Character character) -> std::optional<std::string> {
    const uint32_t code = character.code;
    if (code == '\\' || code == static_cast<uint32_t>(quote[0])) return "\\" + encode_utf8(code);
    if (is_printable(code)) return std::nullopt;
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(quote);
  if (text.is_markup()) out.append(")");
}

void append_list_repr(Text& out, const List& list, std::string_view type_name) {
  if (list.type() == List::Type::kRange) unsupported("printing a range");
  const bool is_tuple = list.type() == List::Type::kTuple;
  if (list.is_dict_view()) out.append(fmt::format("{}(", type_name));
  out.append(is_tuple ? "(" : "[");
  for (size_t i = 0; i < list.size(); ++i) {
    if (i > 0) out.append(", ");
    append_repr(out, list[i]);
  }
  if (is_tuple && list.size() == 1) out.append(",");
  out.append(is_tuple ? ")" : "]");
  if (list.is_dict_view()) out.append(")");
}

void append_dict_repr(Text& out, const Dict& dict) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.append(std::exchange(separator, ", "));
    append_repr(out, key);
    out.append(": ");
    append_repr(out, value);
  }
  out.append("}");
}

}  // namespace

Text to_text(const Value& value) {
  if (const auto* text = value.get_if<Text>()) return *text;
  Text out;
  if (!value.is<Undefined>()) append_repr(out, value);
  return out;
}

void append_repr(Text& out, const Value& value) {
  if (const auto* text = value.get_if<Text>()) return append_string_repr(out, *text);
  if (const auto* list = value.get_if<List>()) return append_list_repr(out, *list, value.type_name());
  if (const auto* dict = value.get_if<Dict>()) return append_dict_repr(out, *dict);
  if (const auto* flag = value.get_if<bool>()) return out.append(*flag ? "True" : "False");
  if (const auto* whole = value.get_if<Integer>()) return out.append(fmt::format("{}", *whole));
  if (const auto* real = value.get_if<double>()) return out.append(float_repr(*real));
  if (value.is<Object>()) unsupported(fmt::format("printing a {}", value.type_name()));
  out.append(value.is<None>() ? "None" : "Undefined");
}

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  // fmt and Python both print the shortest digits, with an exponent below 1e-4 and from 1e16 on.
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace krait::jinja
