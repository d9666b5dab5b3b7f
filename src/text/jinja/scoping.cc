#include "text/jinja/scoping.h"

#include <algorithm>
#include <unordered_set>

namespace krait::jinja {
namespace {

using Kind = Statement::Kind;

// The variables that one scope names itself, and not through a scope inside it. One that it sets before
// any other mention, and outside any `if`, is its own from the start: a loop or macro that reads it
// earlier finds it undefined, even if the caller passed it in.
class Frame {
 public:
  explicit Frame(Frame* parent) : parent_(parent) {}

  void read(const Expression& expression) {
    if (expression.kind == Expression::Kind::kVariable) {
      names_.insert(expression.name());
      note_special(expression.name());
    }
    for (const Expression& operand : expression.operands) read(operand);
  }

  void resolve(Block& block) {
    block_ = &block;
    scan(block, false);
    for (Statement* statement : with_scopes_) resolve_inner(*statement);
  }

 private:
  bool knows(std::string_view name) const {
    return names_.contains(name) || (parent_ && parent_->knows(name));
  }

  void note_special(std::string_view name) {
    if (name != "varargs" && name != "kwargs" && name != "caller") return;
    for (Frame* frame = this; frame != nullptr; frame = frame->parent_) {
      Signature* signature = frame->signature_;
      if (signature == nullptr) continue;
      if (std::ranges::count(signature->parameters, name, &Text::view) != 0) return;
      (name == "varargs"  ? signature->takes_varargs
       : name == "kwargs" ? signature->takes_kwargs
                          : signature->takes_caller) = true;
    }
  }

  void write(const Expression& target, bool in_branch) {
    if (target.kind == Expression::Kind::kTuple) {
      for (const Expression& part : target.operands) write(part, in_branch);
      return;
    }
    if (target.kind == Expression::Kind::kVariable && !in_branch && !knows(target.name())) {
      block_->unset.push_back(target.value.text());
    }
    read(target);
  }

  void scan(Block& block, bool in_branch) {
    for (Statement& statement : block.statements) {
      const Kind kind = statement.kind;
      if (kind == Kind::kFor) {
        read(statement.expressions[0]);
      } else if (kind != Kind::kSetBlock) {
        for (const Expression& expression : statement.expressions) read(expression);
      }
      if (kind == Kind::kSet || kind == Kind::kSetBlock || kind == Kind::kMacro)
        write(*statement.target, in_branch);
      if (kind == Kind::kIf) {
        for (Block& branch : statement.blocks) scan(branch, true);
      } else if (!statement.blocks.empty()) {
        with_scopes_.push_back(&statement);
      }
    }
  }

  void resolve_inner(Statement& statement) {
    Frame body(this);
    if (statement.kind == Kind::kFor || statement.kind == Kind::kWith) body.read(*statement.target);
    if (statement.kind == Kind::kMacro || statement.kind == Kind::kCall) {
      body.signature_ = &statement.signature;
      for (const Text& parameter : statement.signature.parameters) body.names_.insert(parameter.view());
      for (const Expression& fallback : statement.signature.defaults) body.read(fallback);
    }
    body.resolve(statement.blocks[0]);
    if (statement.blocks.size() > 1) Frame(this).resolve(statement.blocks[1]);
  }

  Frame* parent_;
  Block* block_ = nullptr;
  Signature* signature_ = nullptr;  // if this is the scope of a macro
  std::unordered_set<std::string_view> names_;
  std::vector<Statement*> with_scopes_;
};

}  // namespace

void resolve_scopes(Block& root) { Frame(nullptr).resolve(root); }

}  // namespace krait::jinja
