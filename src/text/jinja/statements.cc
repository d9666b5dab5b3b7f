#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/loop.h"

namespace krait::jinja {

namespace {

using Kind = Statement::Kind;

}  // namespace

Text Interpreter::render(const Block& root) {
  Text out;
  enter(root, *std::make_shared<Scope>(nullptr), out);
  return out;
}

// Runs a block in a scope that is its own.
Interpreter::Flow Interpreter::enter(const Block& block, Scope& scope, Text& out) {
  for (const Text& name : block.unset) scope.set(name.view(), Undefined{name});
  return run(block, scope, out);
}

Interpreter::Flow Interpreter::run(const Block& block, Scope& scope, Text& out) {
  for (const Statement& statement : block.statements) {
    if (const Flow flow = run(statement, scope, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::run(const Statement& statement, Scope& scope, Text& out) {
  const DepthGuard guard = step(statement.line);
  switch (statement.kind) {
    case Kind::kOutput:
      out.append(to_text(evaluate(statement.expressions[0], scope)));
      break;
    case Kind::kIf:
      return run_if(statement, scope, out);
    case Kind::kFor:
      return run_for(statement, scope, out);
    case Kind::kSet:
      assign(*statement.target, evaluate(statement.expressions[0], scope), scope);
      break;
    case Kind::kSetBlock:
    case Kind::kFilterBlock:
      return run_captured(statement, scope, out);
    case Kind::kWith: {
      const auto inner = scope.make_child();
      assign(*statement.target, evaluate(statement.expressions[0], scope), *inner);
      return enter(statement.blocks[0], *inner, out);
    }
    case Kind::kMacro:
      assign(*statement.target, make_macro(statement, scope), scope);
      break;
    case Kind::kCall: {
      const Value caller = make_macro(statement, scope);
      out.append(evaluate_application(statement.expressions[0], scope, &caller).text());
      break;
    }
    case Kind::kBreak:
      return Flow::kBreak;
    case Kind::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::run_if(const Statement& statement, Scope& scope, Text& out) {
  for (size_t i = 0; i < statement.blocks.size(); ++i) {
    if (i == statement.expressions.size() || evaluate(statement.expressions[i], scope).truthy()) {
      return run(statement.blocks[i], scope, out);
    }
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::run_for(const Statement& statement, Scope& scope, Text& out) {
  const Value source = evaluate(statement.expressions[0], scope);
  Loop::Condition condition;
  if (statement.expressions.size() > 1) {
    condition = [&, inner = scope.make_child()](const Value& item) {
      assign(*statement.target, item, *inner);
      return evaluate(statement.expressions[1], *inner).truthy();
    };
  }
  const auto loop = std::make_shared<Loop>(iterate(source), std::move(condition));
  const auto inner = scope.make_child();
  bool reached_end_of_body = false;  // what Jinja's `else` asks, so a `continue` in every pass runs it
  while (auto item = loop->next()) {
    inner->clear();
    inner->set("loop", Value(loop));
    assign(*statement.target, *std::move(item), *inner);
    const Flow flow = enter(statement.blocks[0], *inner, out);
    reached_end_of_body = reached_end_of_body || flow == Flow::kNext;
    if (flow != Flow::kBreak) continue;
    Generator::stop_early(source);
    break;
  }
  loop->finish();
  if (reached_end_of_body || statement.blocks.size() == 1) return Flow::kNext;
  return enter(statement.blocks[1], *scope.make_child(), out);
}

Interpreter::Flow Interpreter::run_captured(const Statement& statement, Scope& scope, Text& out) {
  const auto inner = scope.make_child();
  Text text;
  if (const Flow flow = enter(statement.blocks[0], *inner, text); flow != Flow::kNext) return flow;
  inner->set(kBlockText, std::move(text));
  Value result = evaluate(statement.expressions[0], *inner);
  if (statement.target) {
    assign(*statement.target, std::move(result), scope);
  } else {
    out.append(result.text());
  }
  return Flow::kNext;
}

void Interpreter::assign(const Expression& target, Value value, Scope& scope) {
  if (target.kind == Expression::Kind::kVariable) return scope.set(target.name(), std::move(value));
  if (target.kind == Expression::Kind::kAttribute) {
    const Value owner = look_up(target.operands[0], scope);
    if (!owner.is<Namespace>()) owner.reject("a namespace to set an attribute of");
    return owner.get_if<Namespace>()->set(target.value.text(), std::move(value));
  }
  const List items = iterate(value);
  if (items.size() != target.operands.size()) {
    throw Error("cannot unpack {} values into {} variables", items.size(), target.operands.size());
  }
  for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
}

Value Interpreter::make_macro(const Statement& definition, Scope& scope) {
  // The scope holds the macro, so the macro must not hold the scope.
  return make_function([this, &definition, home = scope.weak_from_this()](const Arguments& arguments) {
    if (home.expired()) unsupported("calling a macro after the block that defines it has ended");
    const auto inner = home.lock()->make_child();
    bind_arguments(definition.signature, arguments, *inner);
    Text out;
    enter(definition.blocks[0], *inner, out);
    return out;
  });
}

void Interpreter::bind_arguments(const Signature& signature, const Arguments& arguments, Scope& scope) {
  const auto& parameters = signature.parameters;
  const size_t count = std::min(parameters.size(), arguments.positional.size());
  if (signature.takes_varargs) {
    const auto& all = arguments.positional;
    scope.set("varargs", List({all.begin() + static_cast<ptrdiff_t>(count), all.end()}, List::Type::kTuple));
  } else if (count < arguments.positional.size()) {
    throw Error("the macro takes at most {} arguments", count);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    scope.set(parameters[i].view(), i < count ? arguments.positional[i] : Undefined{parameters[i]});
  }
  if (signature.takes_caller) scope.set("caller", Undefined{Text("caller")});

  Dict others;
  for (const auto& [key, value] : arguments.named.entries()) {
    const std::string_view name = key.text().view();
    const auto parameter = std::ranges::find(parameters.begin() + static_cast<ptrdiff_t>(count),
                                             parameters.end(), name, &Text::view);
    if (parameter != parameters.end()) {
      scope.set(parameter->view(), value);
    } else if (name == "caller" && signature.takes_caller) {
      scope.set("caller", value);
    } else if (signature.takes_kwargs) {
      others.set(key, value);
    } else {
      throw Error("the macro takes no argument '{}'", name);
    }
  }
  if (signature.takes_kwargs) scope.set("kwargs", std::move(others));

  const size_t first_default = parameters.size() - signature.defaults.size();
  for (size_t i = std::max(count, first_default); i < parameters.size(); ++i) {
    if (arguments.named.find(parameters[i]) != nullptr) continue;
    scope.set(parameters[i].view(), evaluate(signature.defaults[i - first_default], scope));
  }
}

}  // namespace krait::jinja
