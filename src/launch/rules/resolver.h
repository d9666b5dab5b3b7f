#pragma once

#include <vector>

#include "launch/rules/rule.h"

namespace krait::launch {

// A rule whose condition held, or could not be decided.
struct Event {
  const Rule* rule;
  Truth truth;
  Values before;
  Values after;
};

struct Resolution {
  Values values;
  std::vector<Event> events;  // in SGLang's order
};

// Applies SGLang's rules, and carries on where SGLang would stop. A rule that needs an absent model
// changes nothing. One that needs an unset variable makes what it might change unknown.
Resolution resolve(const Values& given, const Scenario& scenario);

// The rules that refuse a launch, at start or at load.
struct Violations {
  std::vector<const Rule*> rules;  // in SGLang's order
  SettingSet causes;               // of the first
};

Violations find_violations(const Values& given, const Scenario& scenario);
bool passes(const Values& given, const Scenario& scenario);

}  // namespace krait::launch
