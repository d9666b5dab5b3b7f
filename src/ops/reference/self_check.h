#pragma once

#include "ops/device.h"

namespace krait {

// Runs each operation on a short prompt and two more tokens, with a few heads of real size, and throws an
// Error that names the first whose results are not the reference's.
void check_against_reference(Device& device);

}  // namespace krait
