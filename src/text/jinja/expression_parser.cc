#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/numbers.h"

namespace krait::jinja {
namespace {

using Form = Expression::Kind;

struct OperatorSyntax {
  std::string_view symbol;
  int precedence;
  BinaryOperator apply;
};

// All group to the left, even **.
constexpr std::array<OperatorSyntax, 8> kOperators{{{"+", 0, add},
                                                    {"-", 0, subtract},
                                                    {"~", 1, concatenate},
                                                    {"*", 2, multiply},
                                                    {"/", 2, divide},
                                                    {"//", 2, floor_divide},
                                                    {"%", 2, modulo},
                                                    {"**", 3, power}}};

Value number_of(const Token& token) {
  if (token.kind == Token::Kind::kFloat) return *parse_float(token.text);
  const char prefix = token.text.size() > 2 ? static_cast<char>(token.text[1] | 0x20) : '0';
  const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
  const auto value = parse_integer(std::string_view(token.text).substr(base == 10 ? 0 : 2), base);
  if (!value) throw Error("'{}' is not a number", token.text);
  return *value;
}

std::optional<Value> constant_named(std::string_view name) {
  if (name == "true" || name == "True") return true;
  if (name == "false" || name == "False") return false;
  if (name == "none" || name == "None") return None();
  return std::nullopt;
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  if (tokens_.size() > 1) tokens_ = tokens_.subspan(1);
  return token;
}

bool ExpressionParser::sees(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(fmt::format("'{}'", text));
}

Text ExpressionParser::expect_name() {
  if (peek().kind != Token::Kind::kName) fail_expecting("a name");
  return Text(take().text);
}

void ExpressionParser::fail_expecting(std::string_view expected) {
  const Token& token = take();
  if (token.kind == Token::Kind::kEnd) throw Error("expected {}, but the template ends", expected);
  throw Error("expected {}, not '{:.40}'", expected, token.text);
}

void ExpressionParser::add_operand(Expression& expression, Expression operand) {
  expression.height = std::max(expression.height, operand.height + 1);
  check_depth(expression.height, kMaxNesting, "the template");
  expression.operands.push_back(std::move(operand));
}

Expression ExpressionParser::parse_bare_tuple(Rule item) {
  Expression first = (this->*item)();
  if (!sees(",")) return first;
  Expression tuple = make(Form::kTuple, {}, std::move(first));
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}") && !sees("in"))
    add_operand(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::parse_target() {
  const DepthGuard guard = descend();
  if (accept("(")) {
    Expression targets = parse_bare_tuple(&ExpressionParser::parse_target);
    expect(")");
    return targets;
  }
  if (constant_named(peek().text)) fail_expecting("a variable");
  Expression variable = make(Form::kVariable, expect_name());
  if (!accept(".")) return variable;
  return make(Form::kAttribute, expect_name(), std::move(variable));
}

Expression ExpressionParser::parse_expression() {
  const DepthGuard guard = descend();
  Expression result = parse_or();
  while (accept("if")) {
    Expression condition = parse_or();
    Expression other = accept("else") ? parse_expression() : literal(Undefined());
    result = make(Form::kConditional, {}, std::move(result), std::move(condition), std::move(other));
  }
  return result;
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (accept("or")) left = make(Form::kOr, {}, std::move(left), parse_and());
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (accept("and")) left = make(Form::kAnd, {}, std::move(left), parse_not());
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const DepthGuard guard = descend();
  return make(Form::kNot, {}, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  Expression chain = make(Form::kComparison, {}, parse_binary(0));
  while (true) {
    const bool is_not_in = sees("not") && sees("in", 1);
    const std::string_view symbol = is_not_in ? std::string_view("not in") : peek().text;
    const Comparison comparison = find_comparison(symbol);
    if (comparison == nullptr || !accept(is_not_in ? "not" : symbol)) break;
    if (is_not_in) take();
    chain.comparisons.push_back(comparison);
    add_operand(chain, parse_binary(0));
  }
  return chain.comparisons.empty() ? std::move(chain.operands[0]) : std::move(chain);
}

Expression ExpressionParser::parse_binary(int precedence) {
  Expression left = parse_filters_and_tests(parse_signed());
  while (true) {
    const auto* found =
        std::ranges::find_if(kOperators, [&](const OperatorSyntax& syntax) { return sees(syntax.symbol); });
    if (found == kOperators.end() || found->precedence < precedence) return left;
    take();
    left = make(Form::kBinary, {}, std::move(left), parse_binary(found->precedence + 1));
    left.binary = found->apply;
  }
}

Expression ExpressionParser::parse_signed() {
  if (!sees("-") && !sees("+")) return parse_postfix(parse_primary());
  const DepthGuard guard = descend();
  Expression sign = literal(Integer{take().text == "-" ? -1 : 1});
  Expression result = make(Form::kBinary, {}, parse_signed(), std::move(sign));
  result.binary = apply_sign;
  return result;
}

Expression ExpressionParser::parse_filters_and_tests(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = parse_filter(std::move(subject));
    } else if (accept("is")) {
      subject = parse_test(std::move(subject));
    } else if (sees("(")) {
      subject = parse_arguments(make(Form::kCall, {}, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_filter(Expression subject) {
  return parse_arguments(make(Form::kFilter, expect_name(), std::move(subject)));
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = accept("not");
  Expression test = make(Form::kTest, expect_name(), std::move(subject));
  if (sees("is")) fail_expecting("the end of the test");
  const bool has_bare_argument = peek().kind == Token::Kind::kSymbol
                                     ? sees("[") || sees("{")
                                     : !sees("else") && !sees("or") && !sees("and");
  if (has_bare_argument) {
    add_operand(test, parse_postfix(parse_primary()));
  } else {
    test = parse_arguments(std::move(test));
  }
  return is_negated ? make(Form::kNot, {}, std::move(test)) : std::move(test);
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (true) {
    if (accept(".")) {
      subject = peek().kind == Token::Kind::kInteger
                    ? make(Form::kItem, {}, std::move(subject), parse_primary())
                    : make(Form::kAttribute, expect_name(), std::move(subject));
    } else if (accept("[")) {
      subject = parse_subscript(std::move(subject));
      expect("]");
    } else if (sees("(")) {
      subject = parse_arguments(make(Form::kCall, {}, std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  Expression start = sees(":") ? literal(None()) : parse_bare_tuple(&ExpressionParser::parse_expression);
  if (!sees(":")) return make(Form::kItem, {}, std::move(subject), std::move(start));
  Expression slice = make(Form::kSlice, {}, std::move(subject), std::move(start));
  for (int bound = 0; bound < 2; ++bound) {
    add_operand(slice, accept(":") && !sees(":") && !sees("]") ? parse_expression() : literal(None()));
  }
  return slice;
}

Expression ExpressionParser::parse_arguments(Expression call) {
  if (!accept("(")) return call;
  while (!accept(")")) {
    const bool is_unpacked = sees("*") || sees("**");
    if (accept("**")) {
      call.keywords.emplace_back();
    } else if (!call.keywords.empty() || (!accept("*") && sees("=", 1))) {
      call.keywords.push_back(expect_name());
      expect("=");
    }
    add_operand(call, parse_expression());
    call.operands.back().is_unpacked = is_unpacked;
    if (!sees(")")) expect(",");
  }
  return call;
}

Expression ExpressionParser::parse_primary() {
  const Token::Kind kind = peek().kind;
  if (kind == Token::Kind::kInteger || kind == Token::Kind::kFloat) return literal(number_of(take()));
  if (kind == Token::Kind::kName) {
    const Text name = expect_name();
    const auto constant = constant_named(name.view());
    return constant ? literal(*constant) : make(Form::kVariable, name);
  }
  if (kind == Token::Kind::kString) {
    std::string joined;
    while (peek().kind == Token::Kind::kString) joined += take().text;
    return literal(Text(joined));
  }
  if (accept("[")) return parse_collection(Form::kList, "]");
  if (accept("{")) return parse_collection(Form::kDict, "}");
  if (!accept("(")) fail_expecting("an expression");
  Expression inner =
      sees(")") ? make(Form::kTuple, {}) : parse_bare_tuple(&ExpressionParser::parse_expression);
  expect(")");
  return inner;
}

Expression ExpressionParser::parse_collection(Form kind, std::string_view closing) {
  Expression collection = make(kind, {});
  while (!accept(closing)) {
    add_operand(collection, parse_expression());
    if (kind == Form::kDict) {
      expect(":");
      add_operand(collection, parse_expression());
    }
    if (!sees(closing)) expect(",");
  }
  return collection;
}

}  // namespace krait::jinja
