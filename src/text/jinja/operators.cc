#include "text/jinja/operators.h"

#include <cmath>

#include "base/error.h"
#include "text/jinja/format.h"
#include "text/jinja/numbers.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace krait::jinja {
namespace {

[[noreturn]] void reject_operands(std::string_view symbol, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  if (const auto* list = left.get_if<List>(); list != nullptr && list->is_dict_view()) {
    unsupported("arithmetic on the view of a dict");
  }
  throw Error("cannot apply {} to '{}' and '{}'", symbol, left.type_name(), right.type_name());
}

// Applies `on_integers` if both operands are whole, and else `on_floats`.
template <class OnIntegers, class OnFloats>
Value arithmetic(std::string_view symbol, const Value& left, const Value& right, OnIntegers on_integers,
                 OnFloats on_floats) {
  if (left.integer() && right.integer()) return on_integers(*left.integer(), *right.integer());
  if (!left.number() || !right.number()) reject_operands(symbol, left, right);
  return on_floats(*left.number(), *right.number());
}

Integer checked(Integer result) {
  check_magnitude(static_cast<double>(result));
  return result;
}

Integer product(Integer a, Integer b) {
  check_magnitude(static_cast<double>(a) * static_cast<double>(b));
  return a * b;
}

template <class Number>
Number nonzero(Number divisor) {
  if (divisor == 0) throw Error("division by zero");
  return divisor;
}

// Python's remainders take the sign of the divisor.
Integer integer_remainder(Integer a, Integer b) {
  const Integer rest = a % nonzero(b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double float_remainder(double a, double b) {
  const double rest = std::fmod(a, nonzero(b));
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

double float_quotient(double a, double b) {
  const double rest = std::fmod(a, nonzero(b));
  const double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : std::ceil(quotient - 0.5);
}

double float_power(double base, double exponent) {
  const double result = std::pow(base, exponent);
  if (!std::isfinite(result)) unsupported("a power that is not a finite real number");
  return result;
}

Value integer_power(Integer base, Integer exponent) {
  if (exponent < 0) return float_power(static_cast<double>(base), static_cast<double>(exponent));
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = product(result, base);
    if (exponent > 1) base = product(base, base);
  }
  return result;
}

bool is_list_or_tuple(const Value& value) {
  return value.is<List>() && value.get_if<List>()->type() <= List::Type::kTuple;
}

Value repeat(const Value& sequence, int64_t count) {
  if (const auto* text = sequence.get_if<Text>()) {
    Text result;
    for (int64_t i = 0; i < count && !text->empty(); ++i) result.append(*text);
    return result.as_markup(text->is_markup());
  }
  const List& list = *sequence.get_if<List>();
  List result = List().as(list.type());
  for (int64_t i = 0; i < count && !list.empty(); ++i) result = result.followed_by(list);
  return result;
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is<Text>() && right.is<Text>()) {
    const bool is_markup = left.text().is_markup() || right.text().is_markup();
    Text sum = is_markup ? escape_html(left.text()) : left.text();
    sum.append(is_markup ? escape_html(right.text()) : right.text());
    return sum;
  }
  if (is_list_or_tuple(left) && left.type_name() == right.type_name()) {
    return left.get_if<List>()->followed_by(*right.get_if<List>());
  }
  return arithmetic("+", left, right, [](Integer a, Integer b) { return checked(a + b); }, std::plus());
}

Value subtract(const Value& left, const Value& right) {
  return arithmetic("-", left, right, [](Integer a, Integer b) { return checked(a - b); }, std::minus());
}

Value multiply(const Value& left, const Value& right) {
  if ((left.is<Text>() || is_list_or_tuple(left)) && right.integer()) return repeat(left, right.index());
  if ((right.is<Text>() || is_list_or_tuple(right)) && left.integer()) return repeat(right, left.index());
  return arithmetic("*", left, right, product, std::multiplies());
}

Value divide(const Value& left, const Value& right) {
  if (!left.number() || !right.number()) reject_operands("/", left, right);
  return *left.number() / nonzero(*right.number());
}

Value floor_divide(const Value& left, const Value& right) {
  const auto quotient = [](Integer a, Integer b) { return (a - integer_remainder(a, b)) / b; };
  return arithmetic("//", left, right, quotient, float_quotient);
}

Value modulo(const Value& left, const Value& right) {
  if (const auto* pattern = left.get_if<Text>()) return format_percent(*pattern, right);
  return arithmetic("%", left, right, integer_remainder, float_remainder);
}

Value power(const Value& left, const Value& right) {
  return arithmetic("**", left, right, integer_power, float_power);
}

Value concatenate(const Value& left, const Value& right) {
  Text result = to_text(left).as_markup(false);
  result.append(to_text(right));
  return result;
}

Value apply_sign(const Value& operand, const Value& sign) {
  if (!operand.number()) operand.reject("a number");
  return multiply(operand, sign);
}

}  // namespace krait::jinja
