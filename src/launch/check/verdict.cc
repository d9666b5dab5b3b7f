#include "launch/check/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "launch/rules/resolver.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

template <class Visit>
void for_each_in(const SettingSet& settings, Visit visit) {
  for (size_t i = 0; i < kSettingCount; ++i) {
    if (settings[i]) visit(static_cast<Setting>(i), info_of(static_cast<Setting>(i)).name);
  }
}

void add_once(std::vector<Finding>& findings, Finding finding) {
  if (!std::ranges::contains(findings, finding.id, &Finding::id)) findings.push_back(std::move(finding));
}

// The reason, and the values that the rule saw.
Finding finding_of(const Event& event, const Values& given) {
  Finding finding{std::string(event.rule->id), std::string(event.rule->why)};
  std::vector<std::string> seen;
  for_each_in(event.truth.read, [&](Setting setting, std::string_view name) {
    const Value& value = event.before[index_of(setting)];
    const bool was_given = given[index_of(setting)].state != Value::State::kUnset;
    if (setting == Setting::kModelPath || (info_of(setting).is_variable() && !was_given)) return;
    if (!info_of(setting).is_variable()) finding.flags.emplace_back(name);
    const bool by_sglang = value.is_set() && value != given[index_of(setting)];
    seen.push_back(
        fmt::format("{} is {}{}", name, describe(setting, value), by_sglang ? " (SGLang's choice)" : ""));
  });
  if (!seen.empty()) finding.message += fmt::format(" Here {}.", join(seen, "and"));
  return finding;
}

void note_changes(const Event& event, std::vector<Finding>& changes) {
  for (const std::optional<Change>& change : event.rule->changes) {
    if (!change) break;
    const Value& before = event.before[index_of(change->setting)];
    const Value& after = event.after[index_of(change->setting)];
    if (before == after) continue;
    const std::string name(info_of(change->setting).name);
    const std::string was = before.is_set() ? ", not " + describe(change->setting, before) : "";
    changes.push_back(
        {std::string(event.rule->id),
         fmt::format("{} becomes {}{}. {}", name, describe(change->setting, after), was, event.rule->why),
         {name}});
  }
}

void note_undecided(const Event& event, std::vector<Finding>& not_checked) {
  Finding finding{std::string(event.rule->id), "needs the model's config.json"};
  if (!event.truth.needs_model) {
    for_each_in(event.truth.read, [&](Setting setting, std::string_view name) {
      if (event.before[index_of(setting)].state == Value::State::kUnknown) finding.flags.emplace_back(name);
    });
    finding.message = fmt::format("needs {}, which depends on an unset variable", join(finding.flags, "and"));
  }
  add_once(not_checked, std::move(finding));
}

// Rules that would refuse the command for some common model, though they do not ask for the model themselves.
void try_typical_models(const Values& given, const Scenario& scenario, Verdict& verdict) {
  std::vector<std::pair<const Rule*, std::vector<std::string_view>>> refusals;
  for (const ModelFacts& model : typical_models()) {
    for (const Event& event : resolve(given, {scenario.target, scenario.version, &model}).events) {
      const auto known = [&](const Finding& finding) { return finding.id == event.rule->id; };
      if (event.truth.holds != true || event.rule->outcome == Outcome::kChanges ||
          event.rule->outcome == Outcome::kWarns || std::ranges::any_of(verdict.errors, known) ||
          std::ranges::any_of(verdict.load_failures, known)) {
        continue;
      }
      auto found = std::ranges::find(refusals, event.rule, [](const auto& refusal) { return refusal.first; });
      if (found == refusals.end())
        found = refusals.emplace(found, event.rule, std::vector<std::string_view>());
      found->second.push_back(model.architecture);
    }
  }
  for (const auto& [rule, models] : refusals) {
    std::erase_if(verdict.not_checked, [id = rule->id](const Finding& finding) { return finding.id == id; });
    verdict.not_checked.push_back(
        {std::string(rule->id), fmt::format("would refuse {}. {}", join(models, "and"), rule->why)});
  }
}

ResolvedValue resolved_value(Setting setting, const Value& value) {
  if (is_switch(setting)) return value.is_set();
  if (value.state == Value::State::kUnset) return {};
  if (value.is_set() && is_number(setting)) return value.number;
  return std::string(value.text);
}

void note_resolved(const Values& values, Verdict& verdict) {
  // What no rule reads is still in the list of given flags.
  std::vector<std::string> uncovered;
  auto& resolved = verdict.resolved;
  for_each_in(SettingSet().set(), [&](Setting, std::string_view name) {
    std::erase_if(resolved, [&](const auto& entry) { return entry.first == name; });
  });
  for (const auto& [name, value] : resolved) {
    if (name != "--config") uncovered.push_back(name);
  }
  if (!uncovered.empty()) {
    verdict.not_checked.push_back({"no-rule", "no rule covers " + join(uncovered, "or"), uncovered});
  }
  for_each_in(SettingSet().set(), [&](Setting setting, std::string_view name) {
    if (!info_of(setting).is_variable())
      resolved.emplace_back(name, resolved_value(setting, values[index_of(setting)]));
  });
}

}  // namespace

std::vector<std::pair<std::string, ResolvedValue>> given_flags(const Command& command) {
  std::vector<std::pair<std::string, ResolvedValue>> flags;
  for (const Argument* argument : command.deciding()) {
    ResolvedValue& value = flags.emplace_back(argument->name(), true).second;
    if (argument->values.empty()) continue;
    const std::string& text = argument->values[0].text;
    const ValueType type = argument->flag->type;
    const std::optional<int64_t> integer = parse_integer(text, type);
    const std::optional<double> number = parse_float(text);
    if (argument->values.size() > 1 || names_secret(argument->name())) {
      value = argument->shown_value();
    } else if ((type == ValueType::kInt || type == ValueType::kSize) && integer) {
      value = *integer;
    } else if (type == ValueType::kFloat && number && std::isfinite(*number)) {
      value = *number;
    } else {
      value = text;
    }
  }
  return flags;
}

Verdict judge(const Command& command, const Environment& environment, const Scenario& scenario) {
  Verdict verdict{.engine = Dialect(scenario.version).program(),
                  .target = scenario.target.text(),
                  .warnings = command.warnings,
                  .not_checked = command.not_checked,
                  .resolved = given_flags(command)};
  if (std::optional<Finding> error = command.error()) {
    verdict.errors.push_back(std::move(*error));
    return verdict;
  }
  const Values given = given_values(command, environment);
  const Resolution resolution = resolve(given, scenario);
  for (const Event& event : resolution.events) {
    const Outcome outcome = event.rule->outcome;
    if (!event.truth.holds) {
      note_undecided(event, verdict.not_checked);
    } else if (outcome == Outcome::kChanges) {
      note_changes(event, verdict.changes);
    } else {
      add_once(outcome == Outcome::kRefuses ? verdict.errors
               : outcome == Outcome::kWarns ? verdict.warnings
                                            : verdict.load_failures,
               finding_of(event, given));
    }
  }
  if (scenario.model == nullptr) try_typical_models(given, scenario, verdict);
  note_resolved(resolution.values, verdict);
  return verdict;
}

}  // namespace krait::launch
