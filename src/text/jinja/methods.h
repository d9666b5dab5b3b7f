#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace krait::jinja {

// The method of a string, list or dict, bound to it; nothing if Python's type has no such attribute.
std::optional<Value> find_method(const Value& subject, const Text& name);

}  // namespace krait::jinja
