#pragma once

#include <optional>
#include <span>

#include "launch/rules/condition.h"

namespace krait::launch {

// The cheapest change to `given` that no rule refuses in any scenario, at start or at load. No single edit
// in it can be dropped. Costs are in the table of settings.
std::optional<Values> search_fix(const Values& given, std::span<const Scenario> scenarios);

// How often the typical models are refused in `scenario`. Zero if it has a model of its own.
int risk_on_typical_models(const Values& given, const Scenario& scenario);

}  // namespace krait::launch
