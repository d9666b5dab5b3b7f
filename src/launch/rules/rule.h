#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "launch/rules/condition.h"

namespace krait::launch {

// A value that SGLang sets.
struct Change {
  Setting setting;
  std::string_view text;  // the value; with `compute`, words for it
  Value (*compute)(const State&) = nullptr;
  std::optional<Setting> source;  // what `compute` reads besides the rule's condition
};

enum class Outcome : uint8_t {
  kRefuses,  // at start, before any weight is read
  kChanges,
  kFailsAtLoad,
  kWarns,
};

// Rows may share an id, where a rule differs between versions or has several branches.
struct Rule {
  std::string_view id;
  Versions versions;
  Condition when;
  std::array<std::optional<Change>, 3> changes;
  bool ends_resolution = false;
  std::string_view why;
  std::string_view fix;
  std::string_view says;                // pieces of SGLang's own message or traceback, separated by |
  Outcome outcome = Outcome::kRefuses;  // set from `changes` and the family
};

struct RuleFamily {
  std::string_view slug;
  std::string_view title;
  std::string_view summary;
  std::vector<Rule> rules;
  Outcome outcome = Outcome::kRefuses;  // of the rules that change nothing
};

// In the order in which SGLang applies them.
std::span<const RuleFamily> rule_families();

// What can go wrong before any rule runs. These have no condition to evaluate.
struct ParseError {
  std::string_view id;
  std::string_view why;
  std::string_view fix;
  std::string_view says;
};

std::span<const ParseError> parse_errors();

}  // namespace krait::launch
