#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "launch/rules/rule.h"

namespace krait::launch {

// The cheapest change to `given` that no rule refuses in any scenario, at start or at load. No single edit
// in it can be dropped. Costs are in the table of settings.
std::optional<Values> search_fix(const Values& given, std::span<const Scenario> scenarios);

// Whether two values of a setting are two spellings of one thing.
bool means_the_same(const Value& a, const Value& b);

// Where the model is not known: how much an edit to `given` exposes the typical models to refusal.
class ModelRisk {
 public:
  ModelRisk(const Values& given, const Scenario& scenario);

  // Counts refusals, but not those that `given` itself gets only for that model.
  int of(const Values& edited) const;

 private:
  std::vector<std::pair<Scenario, std::vector<const Rule*>>> excused_;
};

}  // namespace krait::launch
