#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "launch/check/report.h"
#include "launch/launch.h"
#include "launch/rules/condition.h"

namespace krait::launch {

// The config.json of a command's model. Throws an Error that says why if it is not at hand.
using ConfigFinder = std::function<std::filesystem::path(const Command&)>;

struct CheckOptions {
  std::vector<Target> targets;    // this machine if empty
  std::vector<MajorMinor> cuda;   // if empty, from the launch's image or the installed PyTorch
  std::vector<Version> versions;  // the newest if empty
  ConfigFinder find_config;
  bool finds_fix = true;
};

// Predicts what each version of SGLang does with the launch on each target, and finds one fix for all.
Report check_for_sglang(const Launch& launch, const CheckOptions& options);

Report check_for_krait(const Launch& launch);

}  // namespace krait::launch
