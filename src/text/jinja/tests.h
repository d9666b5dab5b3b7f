#pragma once

#include <string_view>

#include "text/jinja/objects.h"

namespace krait::jinja {

// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments);

}  // namespace krait::jinja
