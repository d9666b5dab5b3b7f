#include "launch/check/fix.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launch/review.h"
#include "launch/rules/fix_search.h"
#include "launch/rules/resolver.h"
#include "launch/support.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

// A repair for one version may need another for the next.
constexpr int kMaxRepairRounds = 6;

// Flags that take the place of a base flag in one phase.
constexpr std::pair<Subject, std::string_view> kPhaseFlags[] = {
    {{Setting::kLinearDecode, Setting::kLinear}, "decode"},
    {{Setting::kLinearPrefill, Setting::kLinear}, "prefill"},
    {{Setting::kDecodeAttention, Setting::kAttention}, "decode"},
    {{Setting::kPrefillAttention, Setting::kAttention}, "prefill"},
};

// The command, parsed for the last of `dialects`, once all of them take it.
std::optional<Command> repair_for_all(const Launch& launch, std::span<const Dialect> dialects,
                                      std::vector<Edit>& edits) {
  std::vector<Word> words = launch.arguments;
  for (int round = 0; round < kMaxRepairRounds; ++round) {
    bool repaired = false;
    for (const Dialect& dialect : dialects) {
      Command command = parse_command(words, dialect, launch.parsing);
      if (!command.error()) {
        if (!repaired && &dialect == &dialects.back()) return command;
        continue;
      }
      std::ranges::move(repair(command, dialect), std::back_inserter(edits));
      words = command.words();
      repaired = true;
    }
  }
  return std::nullopt;
}

// The value of NAME=value, also within --env=NAME=value, is masked if the name is a secret's. So is the word
// after such an option.
std::string masked_prefix(std::span<const Word> prefix) {
  std::string text;
  bool follows_secret = false;
  for (const Word& word : prefix) {
    const size_t equals = word.text.find('=', word.text.starts_with("--env=") ? 6 : 0);
    const std::string name = word.text.substr(0, equals);
    const bool is_secret_option = equals == std::string::npos && name.starts_with("--") && names_secret(name);
    if (std::exchange(follows_secret, is_secret_option) && !word.only_names_variable()) {
      text += fmt::format("{} ", kMask);
    } else if (equals != std::string::npos && names_secret(name) &&
               !Word{word.text.substr(equals + 1), word.unexpanded}.only_names_variable()) {
      text += fmt::format("{}={} ", shell_quote(name), kMask);
    } else if (equals != std::string::npos && equals == word.text.find('=') && shell_quote(name) == name) {
      // An assignment is one only while its name is not quoted.
      text += fmt::format("{}={} ", name, shell_quote(after_equals(word)));
    } else {
      text += shell_quote(word) + " ";
    }
  }
  return text;
}

void finish(const Command& command, std::string_view prefix, Fix& fix) {
  for (Word& word : command.words()) fix.arguments.push_back(std::move(word.text));
  fix.command = std::string(prefix) + command.shell_text();
}

std::string shown(Setting setting, const Value& value) {
  const std::string name(info_of(setting).name);
  return is_switch(setting) ? name : name + " " + describe(setting, value);
}

// What the command asked for, or had by default, and does not have after the edit.
std::string given_up(Setting setting, const Values& given) {
  const Value& before = given[index_of(setting)];
  if (before.is_set()) return shown(setting, before);
  for (const auto& [subject, phase] : kPhaseFlags) {
    const Value& base = given[index_of(subject.base)];
    if (subject.own == setting && base.is_set())
      return fmt::format("{} for {}", shown(subject.base, base), phase);
  }
  return std::string(info_of(setting).adding_gives_up);
}

// The same GPU with a newer CUDA build, and other GPUs, on which `kept` passes.
std::vector<std::string> targets_that_pass(const Values& kept, const Values& fixed,
                                           const Scenario& scenario) {
  std::vector<Target> targets;
  const bool is_old = scenario.target.platform == Platform::kCuda && scenario.target.cuda < kDefaultCuda;
  if (is_old) targets.emplace_back(scenario.target).cuda = kDefaultCuda;
  for (const Target& target : named_targets()) {
    if (target.platform == Platform::kCuda && target.name != scenario.target.name) targets.push_back(target);
  }
  std::vector<std::pair<int, std::string>> passing;
  for (Target& target : targets) {
    const Scenario other{target, scenario.version, scenario.model};
    if (!passes(kept, other)) continue;
    target.cuda = scenario.target.cuda;
    const bool needs_build = !passes(kept, {target, scenario.version, scenario.model});
    passing.emplace_back(ModelRisk(fixed, other).of(kept), needs_build ? other.target.text() : target.name);
  }
  // Leaves out a GPU that passes only because the model is not known.
  std::vector<std::string> names;
  for (const auto& [risk, name] : passing) {
    if (risk == std::ranges::min_element(passing)->first) names.push_back(name);
  }
  return names;
}

std::vector<std::string> silent_risks(const Values& values, std::span<const Scenario> scenarios) {
  std::vector<std::string> risks;
  for (const Scenario& scenario : scenarios) {
    for (const Event& event : resolve(values, scenario).events) {
      const bool warns = event.truth.holds == true && event.rule->outcome == Outcome::kWarns;
      if (warns && !std::ranges::contains(risks, event.rule->why)) risks.emplace_back(event.rule->why);
    }
  }
  return risks;
}

void apply_edit(Setting setting, const Values& given, const Values& fixed, Command& command, Fix& fix) {
  const Value& before = given[index_of(setting)];
  const Value& after = fixed[index_of(setting)];
  const std::string_view name = info_of(setting).name;
  const Argument* argument = command.find(name);
  const std::string place =
      argument != nullptr && !argument->origin.empty() ? " (" + argument->origin + ")" : "";
  std::string text = "drop " + shown(setting, before);
  if (!after.is_set()) {
    command.drop(name);
  } else {
    command.set(name, is_switch(setting) ? "" : describe(setting, after));
    text = before.is_set() ? fmt::format("change {} to {}", shown(setting, before), describe(setting, after))
                           : "add " + shown(setting, after);
  }
  fix.edits.push_back({text + place, means_the_same(before, after) ? "" : given_up(setting, given)});
  if (after.text == "flashinfer" && fix.packages.empty()) fix.packages.emplace_back("flashinfer-python");
}

}  // namespace

std::optional<Fix> fix_for_sglang(const Launch& launch, std::span<const Scenario> scenarios) {
  std::vector<Dialect> dialects;
  for (const Scenario& scenario : scenarios) {
    const auto is_known = [&](const Dialect& dialect) {
      return dialect.versions().contains(scenario.version);
    };
    if (std::ranges::none_of(dialects, is_known)) dialects.emplace_back(scenario.version);
  }
  Fix fix;
  const std::optional<Command> repaired = repair_for_all(launch, dialects, fix.edits);
  if (!repaired) return std::nullopt;
  const Values given = given_values(*repaired, launch.environment);
  const std::optional<Values> fixed = search_fix(given, scenarios);
  if (!fixed) return std::nullopt;

  Command command = *repaired;
  for (size_t i = 0; i < kSettingCount; ++i) {
    if ((*fixed)[i] == given[i]) continue;
    apply_edit(static_cast<Setting>(i), given, *fixed, command, fix);
    if (fix.edits.back().gives_up.empty()) continue;
    Values kept = *fixed;
    kept[i] = given[i];
    const auto refuses = [&](const Scenario& scenario) { return !passes(kept, scenario); };
    const std::vector<std::string> targets =
        targets_that_pass(kept, *fixed, *std::ranges::find_if(scenarios, refuses));
    if (targets.empty()) continue;
    fix.elsewhere.push_back(
        fmt::format("To keep {}, use {}", fix.edits.back().gives_up, join(targets, "or")));
  }
  fix.warnings = silent_risks(*fixed, scenarios);
  const bool starts_krait = launch.prefix.size() > 1 && launch.prefix.end()[-2].text.ends_with("krait");
  finish(command, launch.prefix.empty() || starts_krait ? "sglang serve " : masked_prefix(launch.prefix),
         fix);
  return fix;
}

std::optional<Fix> fix_for_krait(const Launch& launch) {
  const Dialect dialect = krait_dialect();
  Fix fix;
  const std::optional<Command> repaired = repair_for_all(launch, {&dialect, 1}, fix.edits);
  if (!repaired) return std::nullopt;
  Command command = *repaired;
  for (const Refusal& refusal : review_for_krait(*repaired).refusals) {
    const std::string& name = refusal.finding.flags[0];
    // Nothing can stand in for a model, and a server without its key would be open.
    if (lists("--model-path --api-key", name)) return std::nullopt;
    const std::string was = repaired->find(name)->shown();
    refusal.instead.empty() ? command.drop(name) : command.set(name, refusal.instead);
    fix.edits.push_back(
        {refusal.instead.empty() ? "drop " + was : fmt::format("change {} to {}", was, refusal.instead),
         was});
  }
  finish(command, "krait serve ", fix);
  return fix;
}

}  // namespace krait::launch
