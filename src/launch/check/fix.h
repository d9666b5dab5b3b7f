#pragma once

#include <optional>
#include <span>

#include "launch/check/report.h"
#include "launch/launch.h"
#include "launch/rules/condition.h"

namespace krait::launch {

// One command that passes in every scenario, if there is one.
std::optional<Fix> fix_for_sglang(const Launch& launch, std::span<const Scenario> scenarios);

std::optional<Fix> fix_for_krait(const Launch& launch);

}  // namespace krait::launch
