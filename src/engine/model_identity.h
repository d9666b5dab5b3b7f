#pragma once

#include <string>

#include "engine/runner_plan.h"

namespace krait {

// A hash of all that decides what a page or a slot holds: every byte of the weights, the configs, the
// types and the back end. It reads the checkpoint through once.
std::string model_identity(const RunnerOptions& options);

}  // namespace krait
