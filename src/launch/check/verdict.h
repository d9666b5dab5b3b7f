#pragma once

#include "launch/check/report.h"
#include "launch/rules/condition.h"

namespace krait::launch {

// `command` was parsed for the scenario's version.
Verdict judge(const Command& command, const Environment& environment, const Scenario& scenario);

// The flags that a command gives, typed, for Verdict::resolved.
std::vector<std::pair<std::string, ResolvedValue>> given_flags(const Command& command);

}  // namespace krait::launch
