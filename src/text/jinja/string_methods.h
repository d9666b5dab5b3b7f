#pragma once

#include "text/jinja/objects.h"

namespace krait::jinja {

Builtins string_methods();

}  // namespace krait::jinja
