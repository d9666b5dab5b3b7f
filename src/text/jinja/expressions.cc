#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/filters.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/tests.h"

namespace krait::jinja {

namespace {

using Form = Expression::Kind;

}  // namespace

DepthGuard Interpreter::step(int line) {
  line_ = line;
  Budget::spend(1);
  return {depth_, kMaxRecursion, "recursion"};
}

Value Interpreter::evaluate(const Expression& expression, Scope& scope) {
  const DepthGuard guard = step(expression.line);
  const auto& operands = expression.operands;
  switch (expression.kind) {
    case Form::kLiteral:
      return expression.value;
    case Form::kVariable:
      return look_up(expression, scope);
    case Form::kList:
    case Form::kTuple:
    case Form::kDict:
      return evaluate_collection(expression, scope);
    case Form::kCall:
    case Form::kFilter:
    case Form::kTest:
      return evaluate_application(expression, scope);
    case Form::kNot:
      return !evaluate(operands[0], scope).truthy();
    case Form::kAnd:
    case Form::kOr:
      if (Value left = evaluate(operands[0], scope); left.truthy() == (expression.kind == Form::kOr))
        return left;
      return evaluate(operands[1], scope);
    case Form::kComparison:
      return evaluate_comparison(expression, scope);
    case Form::kConditional:
      return evaluate(operands[evaluate(operands[1], scope).truthy() ? 0 : 2], scope);
    default:
      return evaluate_strict(expression, scope);
  }
}

Value Interpreter::look_up(const Expression& variable, const Scope& scope) {
  if (const Value* local = scope.find(variable.name())) return *local;
  if (const Value* given = variables_.find(variable.value)) return *given;
  if (auto global = globals_.find(variable.name())) return *std::move(global);
  return Undefined{variable.value.text()};
}

// Attributes, items, slices and binary operators, which need all their operands.
Value Interpreter::evaluate_strict(const Expression& expression, Scope& scope) {
  const auto& operands = expression.operands;
  const Value first = evaluate(operands[0], scope);
  if (expression.kind == Form::kAttribute) return get_attribute(first, expression.value);
  const Value second = evaluate(operands[1], scope);
  line_ = expression.line;
  if (expression.kind == Form::kItem) return get_item(first, second);
  if (expression.kind == Form::kBinary) return expression.binary(first, second);
  const Value stop = evaluate(operands[2], scope);
  return get_slice(first, second, stop, evaluate(operands[3], scope));
}

Value Interpreter::evaluate_collection(const Expression& expression, Scope& scope) {
  std::vector<Value> items;
  items.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.kind != Form::kDict) {
    return List(std::move(items), expression.kind == Form::kList ? List::Type::kList : List::Type::kTuple);
  }
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.set(std::move(items[i]), std::move(items[i + 1]));
  return dict;
}

Arguments Interpreter::evaluate_arguments(const Expression& application, Scope& scope) {
  const auto& operands = application.operands;
  const size_t first_named = operands.size() - application.keywords.size();
  Arguments arguments;
  arguments.positional.reserve(first_named - 1);
  const auto add_named = [&](const Text& name, const Value& value) {
    if (arguments.named.find(name) != nullptr) throw Error("the argument '{}' is given twice", name.view());
    arguments.named.set(name, value);
  };
  for (size_t i = 1; i < operands.size(); ++i) {
    Value value = evaluate(operands[i], scope);
    if (i < first_named && !operands[i].is_unpacked) {
      arguments.positional.push_back(std::move(value));
    } else if (i < first_named) {
      for (Value item : iterate(value)) arguments.positional.push_back(std::move(item));
    } else if (!operands[i].is_unpacked) {
      add_named(application.keywords[i - first_named], value);
    } else {
      for (const auto& [name, member] : value.dict().entries()) add_named(name.text(), member);
    }
  }
  return arguments;
}

// A call, a filter or a test. The call of a `call` block gets the block as `caller`.
Value Interpreter::evaluate_application(const Expression& expression, Scope& scope, const Value* caller) {
  const Value subject = evaluate(expression.operands[0], scope);
  Arguments arguments = evaluate_arguments(expression, scope);
  if (caller != nullptr) arguments.named.set(Text("caller"), *caller);

  line_ = expression.line;
  if (expression.kind == Form::kFilter) return apply_filter(expression.name(), subject, arguments);
  if (expression.kind == Form::kTest) return apply_test(expression.name(), subject, arguments);
  const auto* function = subject.get_if<Function>();
  if (function == nullptr) subject.reject("a function");
  Value result = (*function)(arguments);
  line_ = expression.line;
  return result;
}

bool Interpreter::evaluate_comparison(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 0; i < expression.comparisons.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    if (!expression.comparisons[i](left, right)) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace krait::jinja
