#include "text/jinja/filters.h"

#include <cmath>

#include "base/error.h"
#include "text/jinja/format.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/jinja/to_json.h"

namespace krait::jinja {
namespace {

Value default_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"default_value", "boolean"});
  const bool is_missing = subject.is<Undefined>() || (parameters.flag(1) && !subject.truthy());
  return is_missing ? parameters.get(0, Text()) : subject;
}

Value abs_filter(const Value& subject) {
  if (!subject.number()) subject.reject("a number");
  return apply_sign(subject, Integer{std::signbit(*subject.number()) ? -1 : 1});
}

std::optional<double> to_float(const Value& subject) {
  subject.require_defined();
  return subject.is<Text>() ? parse_float(subject.text().view()) : subject.number();
}

Value float_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"default"});
  const auto number = to_float(subject);
  return number ? *number : parameters.get(0, 0.0);
}

Value int_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"default", "base"});
  if (parameters.get(1, Integer{10}).index() != 10) unsupported("the int filter's base");
  if (const auto whole = subject.is<Text>() ? parse_integer(subject.text().view(), 10) : subject.integer())
    return *whole;
  const auto number = to_float(subject);
  const bool is_usable = number && !std::isnan(*number) && (subject.is<double>() || !std::isinf(*number));
  return is_usable ? truncate(*number) : parameters.get(0, Integer{0});
}

Value round_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"precision", "method"});
  const int64_t precision = parameters.get(0, Integer{0}).index();
  const Text method = parameters.get(1, Text("common")).text();
  if (!subject.number()) subject.reject("a number");
  if (precision < 0 || precision > 15) unsupported(fmt::format("rounding to {} places", precision));
  if (method.view() == "common") {
    if (const auto whole = subject.integer()) return *whole;
    return *parse_float(fmt::format("{:.{}f}", *subject.number(), precision));
  }
  if (method.view() != "ceil" && method.view() != "floor")
    throw Error("method must be common, ceil or floor");
  const Value scale = power(Integer{10}, Integer{precision});
  const double scaled = *multiply(subject, scale).number();
  return divide(truncate(method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)), scale);
}

Value trim_filter(const Value& subject, const Arguments& arguments) {
  return strip(to_text(subject), Parameters(arguments, {"chars"}).get(0), Side::kBoth);
}

Value replace_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"old", "new", "count"});
  return replace(to_text(subject), to_text(parameters.required(0)), to_text(parameters.required(1)),
                 parameters.get(2).is<None>() ? -1 : parameters.get(2).index());
}

Value indent_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"width", "first", "blank"});
  const Text indent = indentation(parameters.get(0, Integer{4}));
  if (indent.is_markup()) unsupported("indenting with markup");
  const List lines = split_lines(concatenate(subject.text(), Text("\n")).text(), false);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Text line = lines[i].text();
    if (i > 0) out.append("\n");
    if (i == 0 ? parameters.flag(1) : parameters.flag(2) || !line.empty()) out.append(indent);
    out.append(line);
  }
  return out.as_markup(subject.text().is_markup());
}

Value format_filter(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.entries().empty()) unsupported("a named argument of the format filter");
  return format_percent(to_text(subject), List(arguments.positional, List::Type::kTuple));
}

Text title_filter(const Text& text) {
  const auto parts_words = [](char32_t code) {
    return is_space(code) || std::u32string_view(U"-({[<").contains(code);
  };
  return title(text, Case::kUpper, parts_words).as_markup(false);
}

Text safe_filter(const Text& text) { return text.as_markup(true); }

Builtins all_filters() {
  Builtins filters = sequence_filters();
  filters.insert({
      {"abs", without_arguments<abs_filter>},
      {"capitalize", of_text<capitalize>},
      {"d", default_filter},
      {"default", default_filter},
      {"e", of_text<escape_html>},
      {"escape", of_text<escape_html>},
      {"float", float_filter},
      {"format", format_filter},
      {"indent", indent_filter},
      {"int", int_filter},
      {"lower", of_text<lower>},
      {"replace", replace_filter},
      {"round", round_filter},
      {"safe", of_text<safe_filter>},
      {"string", without_arguments<to_text>},
      {"title", of_text<title_filter>},
      {"tojson", to_json},
      {"trim", trim_filter},
      {"upper", of_text<upper>},
  });
  return filters;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins kFilters = all_filters();
  const auto found = kFilters.find(name);
  if (found == kFilters.end()) unsupported(fmt::format("the filter '{}'", name));
  return found->second(subject, arguments);
}

}  // namespace krait::jinja
