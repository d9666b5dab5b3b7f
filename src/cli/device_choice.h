#pragma once

#include <optional>

#include "engine/runner_plan.h"
#include "launch/serve_options.h"

namespace krait {

// The GPU to use, or nothing for the CPU. A GPU that is there but cannot be used is an Error if the flags ask
// for it, and otherwise a warning. Where there is none, a command that asks for one gets a warning and the
// CPU.
std::optional<Accelerator> choose_gpu(const DeviceFlags& flags);

}  // namespace krait
