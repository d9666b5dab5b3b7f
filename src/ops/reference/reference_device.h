#pragma once

#include <memory>

#include "ops/device.h"

namespace krait {

// Every operation in plain scalar code, with sums in double. It rounds nothing: weights, inputs, keys and
// values stay float32 whatever their stated type, so its pages are always those of KvType::kF32. It is what
// back ends are tested against, and far too slow to serve with.
std::unique_ptr<Device> make_reference_device();

}  // namespace krait
