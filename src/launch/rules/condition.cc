#include "launch/rules/condition.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <vector>

#include "launch/text.h"

namespace krait::launch {

struct Condition::Node {
  enum class Kind : uint8_t { kLeaf, kNot, kAnd, kOr };

  Kind kind = Kind::kLeaf;
  const Node* left = nullptr;
  const Node* right = nullptr;
  std::string text;
  std::function<Truth(const State&)> test;
};

namespace {

using Node = Condition::Node;
using Kind = Node::Kind;

Condition keep(Node node) {
  static std::deque<Node> nodes;
  return Condition(&nodes.emplace_back(std::move(node)));
}

Condition leaf(std::string text, std::function<Truth(const State&)> test) {
  return keep({.text = std::move(text), .test = std::move(test)});
}

const Value& read(const State& state, Setting setting, Truth& truth) {
  truth.read.set(index_of(setting));
  truth.causes |= state.causes[index_of(setting)];
  return state[setting];
}

template <class Test>
Condition on_subject(Subject subject, std::string_view predicate, const Test& test) {
  std::string name(info_of(subject.own).name);
  if (subject.base != subject.own) name += fmt::format(" (else {})", info_of(subject.base).name);
  return leaf(fmt::format("{} {}", name, predicate), [=](const State& state) {
    Truth truth;
    const Value* value = &read(state, subject.own, truth);
    if (value->state == Value::State::kUnset) value = &read(state, subject.base, truth);
    if (value->state != Value::State::kUnknown) truth.holds = value->is_set() && test(*value);
    return truth;
  });
}

template <class Test>
Condition model_leaf(std::string text, const Test& test) {
  return leaf(std::move(text), [=](const State& state) {
    const ModelFacts* model = state.scenario.model;
    return model == nullptr ? Truth{.needs_model = true} : Truth{test(*model)};
  });
}

auto in_list(Setting setting, std::string_view list) {
  std::vector<Value> values;
  for (const std::string_view text : split(list)) values.push_back(make_value(setting, text));
  return [values](const Value& value) { return std::ranges::contains(values, value); };
}

Truth evaluate_node(const Node& node, const State& state) {
  if (node.kind == Kind::kLeaf) return node.test(state);
  Truth left = evaluate_node(*node.left, state);
  if (node.kind == Kind::kNot) {
    if (left.holds) left.holds = !*left.holds;
    return left;
  }
  // One false operand is the whole ground of a false "and", and one true operand of a true "or".
  const bool decisive = node.kind == Kind::kOr;
  if (left.holds == decisive) return left;
  const Truth right = evaluate_node(*node.right, state);
  if (right.holds == decisive) return right;
  return {left.holds ? right.holds : std::nullopt, left.read | right.read, left.causes | right.causes,
          left.needs_model || right.needs_model};
}

std::string choose_wording(std::string text, bool negated) {
  const size_t open = text.find('[');
  if (open == std::string::npos) return negated ? fmt::format("not ({})", text) : text;
  const size_t bar = text.find('|', open);
  const size_t close = text.find(']', bar);
  const std::string chosen =
      negated ? text.substr(bar + 1, close - bar - 1) : text.substr(open + 1, bar - open - 1);
  return text.replace(open, close - open + 1, chosen);
}

// Negations move down to the leaves, which turns "and" into "or".
std::string describe_node(const Node& node, bool negated, std::optional<bool> within_and) {
  if (node.kind == Kind::kLeaf) return choose_wording(node.text, negated);
  if (node.kind == Kind::kNot) return describe_node(*node.left, !negated, within_and);
  const bool is_and = (node.kind == Kind::kAnd) != negated;
  const std::string text = fmt::format("{}, {} {}", describe_node(*node.left, negated, is_and),
                                       is_and ? "and" : "or", describe_node(*node.right, negated, is_and));
  return within_and == !is_and ? fmt::format("({})", text) : text;
}

}  // namespace

Truth Condition::evaluate(const State& state) const { return evaluate_node(*node_, state); }
std::string Condition::describe() const { return describe_node(*node_, false, std::nullopt); }

Condition operator&&(Condition left, Condition right) {
  return keep({Kind::kAnd, &left.node(), &right.node()});
}
Condition operator||(Condition left, Condition right) {
  return keep({Kind::kOr, &left.node(), &right.node()});
}
Condition operator!(Condition operand) { return keep({Kind::kNot, &operand.node()}); }

Condition given(Subject subject) {
  const Condition set = on_subject(subject, is_switch(subject.own) ? "is [on|off]" : "is [set|unset]",
                                   [](const Value&) { return true; });
  if (is_switch(subject.own)) return set;
  // A flag whose value is an unset variable is given all the same.
  return leaf(set.node().text, [set](const State& state) {
    Truth truth = set.evaluate(state);
    truth.holds = truth.holds.value_or(true);
    return truth;
  });
}

Condition is(Subject subject, std::string_view values) {
  return on_subject(subject, "[is|is not] " + join(split(values), "or"), in_list(subject.own, values));
}

Condition is_in_any_case(Setting setting, std::string_view values) {
  const auto same_letter = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  return on_subject(
      setting, "[is|is not] " + join(split(values), "or"), [=, list = split(values)](const Value& value) {
        return std::ranges::any_of(
            list, [&](std::string_view word) { return std::ranges::equal(word, value.text, same_letter); });
      });
}

Condition is_other_than(Subject subject, std::string_view values) {
  return on_subject(subject, "is [set and not|unset or] " + join(split(values), "or"),
                    std::not_fn(in_list(subject.own, values)));
}

Condition above(Setting setting, int64_t bound) {
  return on_subject(setting, fmt::format("[is|is not] above {}", bound),
                    [=](const Value& value) { return value.number > bound; });
}

Condition below(Setting setting, int64_t bound) {
  return on_subject(setting, fmt::format("[is|is not] below {}", bound),
                    [=](const Value& value) { return value.number < bound; });
}

Condition in_versions(Versions versions) {
  return leaf("SGLang [is|is not] " + describe(versions),
              [=](const State& state) { return Truth{versions.contains(state.scenario.version)}; });
}

Condition worded(std::string_view text, Condition condition) {
  return leaf(std::string(text), [=](const State& state) { return condition.evaluate(state); });
}

Condition on_target(std::string_view text, bool (*test)(const Target&)) {
  return leaf(std::string(text), [=](const State& state) { return Truth{test(state.scenario.target)}; });
}

Condition on_model(std::string_view text, bool (*test)(const ModelFacts&)) {
  return model_leaf(std::string(text), test);
}

Condition architecture(std::string_view text, std::string_view names) {
  return model_leaf(fmt::format("the model [is|is not] {}", text),
                    [list = split(names)](const ModelFacts& model) {
                      return std::ranges::contains(list, model.architecture);
                    });
}

Condition on_values(std::string_view text, std::initializer_list<Setting> settings,
                    bool (*test)(const State&)) {
  return leaf(std::string(text), [test, list = std::vector(settings)](const State& state) {
    Truth truth;
    bool known = true;
    for (const Setting setting : list) {
      const Value::State presence = read(state, setting, truth).state;
      if (presence == Value::State::kUnset) truth.holds = false;
      known = known && presence != Value::State::kUnknown;
    }
    if (known && !truth.holds) truth.holds = test(state);
    return truth;
  });
}

}  // namespace krait::launch
