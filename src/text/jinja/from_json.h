#pragma once

#include "base/json.h"
#include "text/jinja/value.h"

namespace krait::jinja {

// Every string in it, keys too, is marked as the request's.
Value from_request(const Json& json);

}  // namespace krait::jinja
