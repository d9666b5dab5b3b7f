#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace krait::jinja {

// A cursor over tokens that reads expressions, by Jinja's grammar and precedence.
class ExpressionParser {
 public:
  // `line` follows the cursor, for errors.
  ExpressionParser(std::span<const Token> tokens, int& line) : tokens_(tokens), line_(line) {}

  using Rule = Expression (ExpressionParser::*)();

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // These match a symbol or a name.
  bool sees(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Text expect_name();
  [[noreturn]] void fail_expecting(std::string_view expected);
  DepthGuard descend() { return {depth_, kMaxNesting, "the template"}; }
  int line() const { return peek().line; }

  template <class... Operands>
  Expression make(Expression::Kind kind, Value value, Operands... operands) {
    Expression expression{.kind = kind, .line = line_, .value = std::move(value)};
    (add_operand(expression, std::move(operands)), ...);
    return expression;
  }
  static void add_operand(Expression& expression, Expression operand);

  Expression parse_expression();
  Expression parse_or();
  Expression parse_target();
  // One `item`, or a tuple of them without parentheses.
  Expression parse_bare_tuple(Rule item);
  // `name(arguments)`, without the bar before it.
  Expression parse_filter(Expression subject);

 private:
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_binary(int precedence);
  Expression parse_signed();
  Expression parse_filters_and_tests(Expression subject);
  Expression parse_test(Expression subject);
  Expression parse_postfix(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_arguments(Expression call);
  Expression parse_primary();
  Expression parse_collection(Expression::Kind kind, std::string_view closing);
  Expression literal(Value value) { return make(Expression::Kind::kLiteral, std::move(value)); }

  std::span<const Token> tokens_;  // those that are left, which end in kEnd
  int& line_;
  int depth_ = 0;
};

}  // namespace krait::jinja
