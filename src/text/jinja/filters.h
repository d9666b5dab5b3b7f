#pragma once

#include <string_view>

#include "text/jinja/objects.h"

namespace krait::jinja {

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments);

// The filters that walk over their subject's items.
Builtins sequence_filters();

}  // namespace krait::jinja
