#include "text/jinja/parser.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace krait::jinja {
namespace {

using Kind = Statement::Kind;

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads up to the name of one of the tags `endings`, or with none to the end of the template.
  Block parse_block(std::initializer_list<std::string_view> endings) {
    const DepthGuard guard = descend();
    Block block;
    while (peek().kind != Token::Kind::kEnd) {
      const bool is_tag = accept("{%");
      if (is_tag && std::ranges::any_of(endings, [&](std::string_view name) { return sees(name); }))
        return block;
      Statement& statement = block.statements.emplace_back();
      statement.line = line();
      if (is_tag) {
        parse_tag(statement);
        expect("%}");
      } else if (accept("{{")) {
        statement.expressions.push_back(parse_values());
        expect("}}");
      } else {
        statement.expressions.push_back(make(Expression::Kind::kLiteral, Text(take().text)));
      }
    }
    if (endings.size() > 0) fail_expecting(fmt::format("'{}'", *endings.begin()));
    return block;
  }

 private:
  Expression parse_values() { return parse_bare_tuple(&ExpressionParser::parse_expression); }
  Expression parse_values_without_if() { return parse_bare_tuple(&ExpressionParser::parse_or); }
  Expression parse_targets() { return parse_bare_tuple(&ExpressionParser::parse_target); }

  // Reads the end of the opening tag, the body and the name of the tag that ends it, which it returns.
  std::string_view parse_body(Statement& statement, std::initializer_list<std::string_view> endings) {
    accept(":");
    expect("%}");
    statement.blocks.push_back(parse_block(endings));
    return take().text;
  }

  // A body that Jinja compiles to a function, out of which nothing can break.
  void parse_function_body(Statement& statement, std::string_view ending) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    parse_body(statement, {ending});
    in_loop_ = was_in_loop;
  }

  void parse_tag(Statement& statement) {
    const Text tag = expect_name();
    const std::string_view name = tag.view();
    if (name == "if") return parse_if(statement);
    if (name == "for") return parse_for(statement);
    if (name == "set") return parse_set(statement);
    if (name == "macro") return parse_macro(statement);
    if (name == "call") return parse_call(statement);
    if (name == "filter") return parse_filter_block(statement);
    if (name == "with") return parse_with(statement);
    if (name == "generation") return parse_generation(statement);
    if (name.starts_with("end") || name == "else" || name == "elif") throw Error("unexpected '{}'", name);
    if (name != "break" && name != "continue") unsupported(fmt::format("the tag '{}'", name));
    if (!in_loop_) throw Error("'{}' is outside a loop", name);
    statement.kind = name == "break" ? Kind::kBreak : Kind::kContinue;
  }

  void parse_if(Statement& statement) {
    statement.kind = Kind::kIf;
    std::string_view ending;
    do {
      statement.expressions.push_back(parse_values_without_if());
      ending = parse_body(statement, {"endif", "elif", "else"});
    } while (ending == "elif");
    if (ending == "else") parse_body(statement, {"endif"});
  }

  void parse_for(Statement& statement) {
    statement.kind = Kind::kFor;
    statement.target = parse_targets();
    expect("in");
    statement.expressions.push_back(parse_values_without_if());
    if (accept("if")) statement.expressions.push_back(parse_expression());
    if (sees("recursive")) unsupported("a recursive loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view ending = parse_body(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (ending == "else") parse_body(statement, {"endfor"});
  }

  Expression block_text() { return make(Expression::Kind::kVariable, Text(kBlockText)); }

  Expression parse_more_filters(Expression subject) {
    while (accept("|")) subject = parse_filter(std::move(subject));
    return subject;
  }

  void parse_set(Statement& statement) {
    statement.target = parse_targets();
    statement.kind = accept("=") ? Kind::kSet : Kind::kSetBlock;
    statement.expressions.push_back(statement.kind == Kind::kSet ? parse_values()
                                                                 : parse_more_filters(block_text()));
    if (statement.kind == Kind::kSetBlock) parse_body(statement, {"endset"});
  }

  void parse_filter_block(Statement& statement) {
    statement.kind = Kind::kFilterBlock;
    statement.expressions.push_back(parse_more_filters(parse_filter(block_text())));
    parse_body(statement, {"endfilter"});
  }

  // transformers marks the assistant's words with it for training. It prints its body.
  void parse_generation(Statement& statement) {
    statement.kind = Kind::kFilterBlock;
    statement.expressions.push_back(block_text());
    parse_function_body(statement, "endgeneration");
  }

  void parse_with(Statement& statement) {
    statement.kind = Kind::kWith;
    Expression& targets = statement.target.emplace(make(Expression::Kind::kTuple, {}));
    Expression& values = statement.expressions.emplace_back(targets);
    while (!sees("%}")) {
      if (!targets.operands.empty()) expect(",");
      add_operand(targets, parse_targets());
      expect("=");
      add_operand(values, parse_expression());
    }
    parse_body(statement, {"endwith"});
  }

  void parse_signature(Signature& signature) {
    expect("(");
    while (!accept(")")) {
      signature.parameters.push_back(expect_name());
      if (sees("=") || !signature.defaults.empty()) {
        expect("=");
        signature.defaults.push_back(parse_expression());
      }
      if (!sees(")")) expect(",");
    }
  }

  void parse_macro(Statement& statement) {
    statement.kind = Kind::kMacro;
    statement.target = make(Expression::Kind::kVariable, expect_name());
    parse_signature(statement.signature);
    parse_function_body(statement, "endmacro");
  }

  void parse_call(Statement& statement) {
    statement.kind = Kind::kCall;
    if (sees("(")) parse_signature(statement.signature);
    statement.expressions.push_back(parse_expression());
    if (statement.expressions[0].kind != Expression::Kind::kCall) throw Error("expected a call");
    parse_function_body(statement, "endcall");
  }

  bool in_loop_ = false;
};

}  // namespace

Block parse(std::span<const Token> tokens, int& line) { return Parser(tokens, line).parse_block({}); }

}  // namespace krait::jinja
