#include "launch/rules/fix_search.h"

#include <algorithm>
#include <limits>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "launch/rules/resolver.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

using enum Setting;

// Resolutions spent on improving a fix, and on finding one at all.
constexpr int kImprovingBudget = 1500;
constexpr int kFindingBudget = 40000;

// Of two fixes that pass, the one that real models are less likely to refuse wins.
constexpr int kRiskCost = 5;

// For the order in which edits are tried: the cost of each rule left, and of one that still holds.
constexpr int kTypicalCost = 15;
constexpr int kStuckCost = 100;

// Every page size that a back end asks for divides this.
constexpr int64_t kWholePages = 128;

// Branch and bound. Each step takes the first rule that refuses, and tries every edit to one of its causes.
class Search {
 public:
  Search(const Values& given, std::span<const Scenario> scenarios)
      : given_(given), scenarios_(scenarios), risk_(given, scenarios.front()) {}

  std::optional<Values> run() {
    extend(given_, 0);
    return best_;
  }

 private:
  struct Step {
    int rank;
    int cost;
    Setting setting;
    Value value;
  };

  Violations violations(const Values& values, const Scenario& scenario) {
    ++spent_;
    return find_violations(values, scenario);
  }

  std::pair<const Scenario*, Violations> first_refusal(const Values& values) {
    for (const Scenario& scenario : scenarios_) {
      if (Violations found = violations(values, scenario); !found.rules.empty())
        return {&scenario, std::move(found)};
    }
    return {};
  }

  int cost_of(Setting setting, const Value& value) const {
    const SettingInfo& info = info_of(setting);
    if (!given_[index_of(setting)].is_set()) return info.add_cost;
    if (means_the_same(given_[index_of(setting)], value)) return 1;
    // Where the default is a choice that SGLang makes for the target, it is the better guess.
    const bool defers = setting == kAttention || setting == kPrefillAttention || setting == kDecodeAttention;
    return info.change_cost + (value.is_set() == defers ? 1 : 0);
  }

  std::vector<Value> candidates(Setting setting, const Values& values) const {
    const SettingInfo& info = info_of(setting);
    const Value& given = given_[index_of(setting)];
    if (given.state == Value::State::kUnknown || (given.is_set() ? info.change_cost : info.add_cost) == 0)
      return {};
    std::vector<Value> result;
    if (given.is_set()) result.emplace_back();
    if (is_switch(setting)) result.push_back({Value::State::kSet});
    for (const std::string_view text : split(info.alternatives)) result.push_back(make_value(setting, text));
    if (setting == kChunkSize || setting == kTrackInterval) {
      const auto count = [&](Setting other) { return std::max<int64_t>(values[index_of(other)].number, 1); };
      const int64_t page = count(kPageSize);
      const int64_t ranks = setting == kChunkSize ? std::max(count(kDp), count(kAttentionDp)) : 1;
      const int64_t wanted = given.is_set() ? given.number : setting == kChunkSize ? 4096 : 256;
      for (const int64_t unit : {page * ranks, kWholePages / 2 * ranks, kWholePages * ranks}) {
        result.push_back(number_value(std::max<int64_t>((wanted + unit / 2) / unit, 1) * unit));
      }
    }
    std::erase(result, given);
    return result;
  }

  // The edits that get past the first refusal, the most promising first.
  std::vector<Step> steps(Values values, int cost, const Scenario& scenario, const Violations& refusal) {
    std::vector<Step> result;
    for (size_t i = 0; i < kSettingCount; ++i) {
      if (!refusal.causes[i] || values[i] != given_[i]) continue;
      const auto setting = static_cast<Setting>(i);
      for (const Value& value : candidates(setting, values)) {
        const int total = cost + cost_of(setting, value);
        if (total >= best_score_) continue;
        values[i] = value;
        const Violations left = violations(values, scenario);
        values[i] = given_[i];
        // A rule may hold on several grounds, so taking one away is progress even if it still holds.
        const bool stuck = !left.rules.empty() && left.rules[0] == refusal.rules[0];
        if (stuck && !given_[i].is_set()) continue;
        if (stuck && value.is_set() && left.causes[i]) continue;
        result.push_back(
            {total + kTypicalCost * static_cast<int>(left.rules.size()) + (stuck ? kStuckCost : 0), total,
             setting, value});
      }
    }
    std::ranges::stable_sort(result, {}, &Step::rank);
    return result;
  }

  void extend(const Values& values, int cost) {
    const auto [scenario, refusal] = first_refusal(values);
    if (scenario == nullptr) return accept(values);
    for (const Step& step : steps(values, cost, *scenario, refusal)) {
      if (spent_ > (best_ ? kImprovingBudget : kFindingBudget)) return;
      Values next = values;
      next[index_of(step.setting)] = step.value;
      if (step.cost < best_score_ && first_visit(next)) extend(next, step.cost);
    }
  }

  bool first_visit(const Values& values) {
    Key key;
    for (size_t i = 0; i < kSettingCount; ++i) {
      if (values[i] != given_[i]) key.emplace_back(i, values[i].is_set(), values[i].text, values[i].number);
    }
    return visited_.insert(std::move(key)).second;
  }

  // Undoes edits while the result still passes.
  void prune(Values& values) {
    for (bool pruned = true; pruned;) {
      pruned = false;
      for (size_t i = 0; i < kSettingCount; ++i) {
        if (values[i] == given_[i]) continue;
        const Value edited = std::exchange(values[i], given_[i]);
        if (first_refusal(values).first == nullptr) {
          pruned = true;
        } else {
          values[i] = edited;
        }
      }
    }
  }

  void accept(Values values) {
    prune(values);
    int score = kRiskCost * risk_.of(values);
    spent_ += static_cast<int>(typical_models().size());
    for (size_t i = 0; i < kSettingCount; ++i) {
      if (values[i] != given_[i]) score += cost_of(static_cast<Setting>(i), values[i]);
    }
    if (score >= best_score_) return;
    best_ = values;
    best_score_ = score;
  }

  using Key = std::vector<std::tuple<size_t, bool, std::string_view, int64_t>>;

  const Values& given_;
  std::span<const Scenario> scenarios_;
  ModelRisk risk_;
  std::set<Key> visited_;
  std::optional<Values> best_;
  int best_score_ = std::numeric_limits<int>::max();
  int spent_ = 0;
};

}  // namespace

std::optional<Values> search_fix(const Values& given, std::span<const Scenario> scenarios) {
  return Search(given, scenarios).run();
}

bool means_the_same(const Value& a, const Value& b) {
  return lists("bf16 bfloat16", a.text) && lists("bf16 bfloat16", b.text);
}

ModelRisk::ModelRisk(const Values& given, const Scenario& scenario) {
  if (scenario.model != nullptr) return;
  const std::vector<const Rule*> for_any_model = find_violations(given, scenario).rules;
  for (const ModelFacts& model : typical_models()) {
    const Scenario typical{scenario.target, scenario.version, &model};
    std::vector<const Rule*> rules = find_violations(given, typical).rules;
    for (const Rule* rule : for_any_model) std::erase(rules, rule);
    excused_.emplace_back(typical, std::move(rules));
  }
}

int ModelRisk::of(const Values& edited) const {
  int risk = 0;
  for (const auto& [scenario, excused] : excused_) {
    for (const Rule* rule : find_violations(edited, scenario).rules) {
      if (!std::ranges::contains(excused, rule)) ++risk;
    }
  }
  return risk;
}

}  // namespace krait::launch
