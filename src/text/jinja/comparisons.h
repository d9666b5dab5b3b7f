#pragma once

#include <compare>
#include <string_view>

#include "text/jinja/value.h"

namespace krait::jinja {

bool equal(const Value& left, const Value& right);
std::partial_ordering compare(const Value& left, const Value& right);

using Comparison = bool (*)(const Value& left, const Value& right);

// One of == != < <= > >= and "in" and "not in", or null.
Comparison find_comparison(std::string_view symbol);

}  // namespace krait::jinja
