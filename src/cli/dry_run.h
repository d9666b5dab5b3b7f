#pragma once

#include "launch/serve_options.h"

namespace krait {

// Prints what `krait serve` would do, where each value comes from, and the memory that it needs.
// Fetches at most config.json, and throws what the start would for a model that cannot be served.
void print_dry_run(const ServeOptions& options);

}  // namespace krait
