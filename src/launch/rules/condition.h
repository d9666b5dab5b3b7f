#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "launch/model_facts.h"
#include "launch/rules/setting.h"
#include "launch/target.h"
#include "launch/version.h"

namespace krait::launch {

// Where a launch is to run.
struct Scenario {
  Target target;
  Version version = kNewestVersion;
  const ModelFacts* model = nullptr;  // null if its config is not at hand
};

// The settings part-way through SGLang's resolution.
struct State {
  const Scenario& scenario;
  Values values;
  std::array<SettingSet, kSettingCount> causes;  // the given settings that could change each value

  const Value& operator[](Setting setting) const { return values[index_of(setting)]; }
};

// The outcome of a condition in three-valued logic, with its grounds: to change the outcome, one of
// `causes` or the scenario has to change.
struct Truth {
  std::optional<bool> holds;
  SettingSet read;
  SettingSet causes;
  bool needs_model = false;  // why it is not known; otherwise a variable is unset
};

// A test of a State that can also be put in words. A cheap handle to a node that lives as long as the
// program, so conditions are made only while the rule tables are built.
class Condition {
 public:
  struct Node;
  explicit Condition(const Node* node) : node_(node) {}

  Truth evaluate(const State& state) const;
  std::string describe() const;
  const Node& node() const { return *node_; }

 private:
  const Node* node_;
};

Condition operator&&(Condition left, Condition right);
Condition operator||(Condition left, Condition right);
Condition operator!(Condition operand);

// A setting, or another in its place while it is unset.
struct Subject {
  constexpr Subject(Setting setting) : own(setting), base(setting) {}
  constexpr Subject(Setting own_setting, Setting base_setting) : own(own_setting), base(base_setting) {}

  Setting own;
  Setting base;
};

// Lists are separated by spaces. An unset value is in no list, and neither above nor below a number.
Condition given(Subject subject);
Condition is(Subject subject, std::string_view values);
Condition is_in_any_case(Setting setting, std::string_view values);
Condition is_other_than(Subject subject, std::string_view values);
Condition above(Setting setting, int64_t bound);
Condition below(Setting setting, int64_t bound);
Condition in_versions(Versions versions);

// In `text`, [a|b] reads a in the condition and b in its negation.
Condition worded(std::string_view text, Condition condition);
Condition on_target(std::string_view text, bool (*test)(const Target&));
Condition on_model(std::string_view text, bool (*test)(const ModelFacts&));
Condition architecture(std::string_view text, std::string_view names);
// False while any of the settings is unset.
Condition on_values(std::string_view text, std::initializer_list<Setting> settings,
                    bool (*test)(const State&));

}  // namespace krait::launch
