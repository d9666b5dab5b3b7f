#pragma once

#include "text/jinja/value.h"

namespace krait::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

Value add(const Value& left, const Value& right);
Value subtract(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value divide(const Value& left, const Value& right);
Value floor_divide(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value power(const Value& left, const Value& right);
Value concatenate(const Value& left, const Value& right);  // ~

// Unary minus and plus, for a `sign` of -1 and 1.
Value apply_sign(const Value& operand, const Value& sign);

}  // namespace krait::jinja
