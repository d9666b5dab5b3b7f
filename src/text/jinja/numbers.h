#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace krait::jinja {

// Python's int() and float() of a string, without the prefixes such as 0x.
std::optional<Integer> parse_integer(std::string_view text, int base);
std::optional<double> parse_float(std::string_view text);

// Python's int() of a number.
Integer truncate(const Value& number);

// Refuses an integer of about this size if the sum of two such could overflow.
void check_magnitude(double estimate);

}  // namespace krait::jinja
