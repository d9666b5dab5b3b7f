#pragma once

#include "text/jinja/syntax.h"

namespace krait::jinja {

// Fills in what Jinja decides about variables when it compiles: Block::unset and a Signature's flags.
void resolve_scopes(Block& root);

}  // namespace krait::jinja
