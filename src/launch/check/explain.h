#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/check/check.h"
#include "launch/rules/rule.h"

namespace krait::launch {

inline constexpr size_t kMaxLogBytes = size_t{256} << 20;

// One row of the rule tables in words.
struct RuleText {
  std::string versions;
  std::string outcome;
  std::string cause;
  std::string condition;
  std::string fix;
};

RuleText text_of(const Rule& rule);

struct Explanation {
  std::string id;
  std::vector<RuleText> cases;  // several where versions or branches differ
};

// The rules that a rule id, an error line or a whole log is about, in the order of the log.
std::vector<Explanation> explain(std::string_view text);

// Checks the launch that gave the error `id`. If `options` name no target, that is every target on which
// the launch gives this error, so that the fix passes wherever it came from.
Report check_where_it_fails(const Launch& launch, std::string_view id, std::string_view log,
                            CheckOptions options);

std::string format_text(std::span<const Explanation> explanations, const std::optional<Report>& report);
std::string format_json(std::span<const Explanation> explanations, const std::optional<Report>& report);

}  // namespace krait::launch
