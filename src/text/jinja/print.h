#pragma once

#include <string>

#include "text/jinja/value.h"

namespace krait::jinja {

// Python's str() and repr().
Text to_text(const Value& value);
void append_repr(Text& out, const Value& value);
std::string float_repr(double number);

}  // namespace krait::jinja
