#include "launch/rules/resolver.h"

namespace krait::launch {
namespace {

const Values& default_values() {
  static const Values defaults = [] {
    Values values;
    for (size_t i = 0; i < kSettingCount; ++i) {
      const SettingInfo& info = info_of(static_cast<Setting>(i));
      if (!info.fallback.empty()) values[i] = make_value(info.setting, info.fallback);
    }
    return values;
  }();
  return defaults;
}

Value changed_value(const Change& change, const State& state) {
  if (change.source && state[*change.source].state == Value::State::kUnknown) return state[*change.source];
  return change.compute != nullptr ? change.compute(state) : make_value(change.setting, change.text);
}

void apply(const Rule& rule, const Truth& truth, State& state) {
  for (const std::optional<Change>& change : rule.changes) {
    if (!change) break;
    Value& value = state.values[index_of(change->setting)];
    // A rule that did not apply is a cause too: with other settings it would have.
    SettingSet& causes = state.causes[index_of(change->setting)];
    causes |= truth.causes;
    if (truth.holds == true) {
      value = changed_value(*change, state);
      if (change->source) causes |= state.causes[index_of(*change->source)];
    } else if (!truth.holds && !truth.needs_model) {
      value = {Value::State::kUnknown, "not known"};
    }
  }
}

// Calls `visit(rule, truth, state)` before each rule that may hold takes effect.
template <class Visit>
Values run(const Values& given, const Scenario& scenario, Visit visit) {
  State state{scenario, default_values()};
  for (size_t i = 0; i < kSettingCount; ++i) {
    if (given[i].state != Value::State::kUnset) state.values[i] = given[i];
    state.causes[i].set(i);
  }
  for (const RuleFamily& family : rule_families()) {
    for (const Rule& rule : family.rules) {
      if (!rule.versions.contains(scenario.version)) continue;
      const Truth truth = rule.when.evaluate(state);
      // A model whose name is a variable is taken for a real one.
      if (rule.ends_resolution && truth.holds != true) continue;
      if (truth.holds != false) visit(rule, truth, state);
      if (rule.ends_resolution) return state.values;
      apply(rule, truth, state);
    }
  }
  return state.values;
}

}  // namespace

Resolution resolve(const Values& given, const Scenario& scenario) {
  Resolution resolution;
  resolution.values = run(given, scenario, [&](const Rule& rule, const Truth& truth, const State& state) {
    State next = state;
    apply(rule, truth, next);
    resolution.events.push_back({&rule, truth, state.values, next.values});
  });
  return resolution;
}

Violations find_violations(const Values& given, const Scenario& scenario) {
  Violations violations;
  run(given, scenario, [&](const Rule& rule, const Truth& truth, const State&) {
    if (!truth.holds || rule.outcome == Outcome::kChanges || rule.outcome == Outcome::kWarns) return;
    if (violations.rules.empty()) violations.causes = truth.causes;
    violations.rules.push_back(&rule);
  });
  return violations;
}

bool passes(const Values& given, const Scenario& scenario) {
  return find_violations(given, scenario).rules.empty();
}

}  // namespace krait::launch
