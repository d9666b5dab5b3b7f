#include "text/jinja/numbers.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>
#include <string>

#include "base/error.h"

namespace krait::jinja {
namespace {

constexpr int kNoDigit = 36;

int digit_value(char symbol) {
  int value = kNoDigit;
  std::from_chars(&symbol, &symbol + 1, value, kNoDigit);
  return value;
}

struct Numeral {
  bool is_negative = false;
  std::string body;
};

// Removes the space around a number, its sign and the underscores between its digits.
Numeral tidy(std::string_view text, int base) {
  Budget::spend(text.size());
  text.remove_prefix(skip_spaces(text, 0));
  text = text.substr(0, skip_spaces_back(text, text.size()));
  Numeral numeral{.is_negative = text.starts_with('-')};
  if (numeral.is_negative || text.starts_with('+')) text.remove_prefix(1);
  for (size_t i = 0; i < text.size(); i = character_at(text, i).end) {
    const auto code = static_cast<int32_t>(character_at(text, i).code);
    if (code >= 0x80 && utf8proc_category(code) == UTF8PROC_CATEGORY_ND) unsupported("a digit outside ASCII");
    const bool between_digits =
        i > 0 && i + 1 < text.size() && digit_value(text[i - 1]) < base && digit_value(text[i + 1]) < base;
    if (code != '_' || !between_digits) numeral.body += text[i];
  }
  return numeral;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const Numeral numeral = tidy(text, base);
  if (numeral.body.empty()) return std::nullopt;
  Integer value = 0;
  for (const char symbol : numeral.body) {
    if (digit_value(symbol) >= base) return std::nullopt;
    value = value * base + digit_value(symbol);
    check_magnitude(static_cast<double>(value));
  }
  return numeral.is_negative ? -value : value;
}

std::optional<double> parse_float(std::string_view text) {
  const Numeral numeral = tidy(text, 10);
  const std::string_view body = numeral.body;
  double value = 0;
  const auto [end, error] = std::from_chars(body.begin(), body.end(), value);
  if (error == std::errc::invalid_argument || end != body.end() || body.starts_with('-') ||
      body.ends_with(')')) {
    return std::nullopt;
  }
  if (error == std::errc::result_out_of_range) unsupported("a number outside the range of floats");
  return numeral.is_negative ? -value : value;
}

Integer truncate(const Value& number) {
  if (const auto whole = number.integer()) return *whole;
  const double real = *number.number();
  if (!std::isfinite(real)) throw Error("cannot convert {} to an integer", real);
  check_magnitude(real);
  return static_cast<Integer>(real);
}

void check_magnitude(double estimate) {
  if (std::abs(estimate) > 0x1p120) unsupported("an integer of more than 120 bits");
}

}  // namespace krait::jinja
