#pragma once

#include "text/jinja/objects.h"

namespace krait::jinja {

// `pattern % values`, with %s, %r, %d, %i, %f, %.Nf and %%.
Text format_percent(const Text& pattern, const Value& values);

// `pattern.format(...)`, with {}, {0} and {name}.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace krait::jinja
