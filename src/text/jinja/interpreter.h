#pragma once

#include <cstdint>

#include "text/jinja/globals.h"
#include "text/jinja/objects.h"
#include "text/jinja/scope.h"
#include "text/jinja/syntax.h"

namespace krait::jinja {

// One rendering of a template.
class Interpreter {
 public:
  // `line` follows the progress, for errors.
  Interpreter(const Dict& variables, int& line) : variables_(variables), line_(line) {}

  Text render(const Block& root);

 private:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  // statements.cc
  Flow enter(const Block& block, Scope& scope, Text& out);
  Flow run(const Block& block, Scope& scope, Text& out);
  Flow run(const Statement& statement, Scope& scope, Text& out);
  Flow run_if(const Statement& statement, Scope& scope, Text& out);
  Flow run_for(const Statement& statement, Scope& scope, Text& out);
  Flow run_captured(const Statement& statement, Scope& scope, Text& out);
  void assign(const Expression& target, Value value, Scope& scope);
  Value make_macro(const Statement& definition, Scope& scope);
  void bind_arguments(const Signature& signature, const Arguments& arguments, Scope& scope);

  // expressions.cc
  Value evaluate(const Expression& expression, Scope& scope);
  Value evaluate_strict(const Expression& expression, Scope& scope);
  Value evaluate_collection(const Expression& expression, Scope& scope);
  Arguments evaluate_arguments(const Expression& application, Scope& scope);
  Value evaluate_application(const Expression& expression, Scope& scope, const Value* caller = nullptr);
  bool evaluate_comparison(const Expression& expression, Scope& scope);
  Value look_up(const Expression& variable, const Scope& scope);

  DepthGuard step(int line);

  const Dict& variables_;
  int& line_;
  int depth_ = 0;
  Globals globals_;
};

}  // namespace krait::jinja
