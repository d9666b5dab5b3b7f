#pragma once

#include "text/jinja/objects.h"

namespace krait::jinja {

// The `tojson` filter of transformers, which is Python's json.dumps.
Value to_json(const Value& subject, const Arguments& arguments);

}  // namespace krait::jinja
