#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/comparisons.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

// The tree that the parser builds and the interpreter walks. It never changes once built.
namespace krait::jinja {

struct Expression {
  enum class Kind : uint8_t {
    // Each comment lists the operands.
    kLiteral,
    kVariable,
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // subject
    kItem,         // subject, key
    kSlice,        // subject, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right
    kComparison,   // one more than there are comparisons
    kConditional,  // result, condition, other result
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  int height = 1;
  bool is_unpacked = false;  // an argument with * or **
  Value value;               // a literal, or the name of a variable, attribute, filter or test
  std::vector<Expression> operands;
  std::vector<Text> keywords;  // the names of the last arguments; empty for one with **
  BinaryOperator binary = nullptr;
  std::vector<Comparison> comparisons;

  std::string_view name() const { return value.text().view(); }
};

// In the filters of a `filter` or `set` block, the variable that holds the block's text.
inline constexpr std::string_view kBlockText = "the block's text";

struct Statement;

struct Block {
  std::vector<Statement> statements;
  std::vector<Text> unset;  // variables that start out undefined here, whatever the caller passed in
};

struct Signature {
  std::vector<Text> parameters;
  std::vector<Expression> defaults;  // of the last parameters
  // Whether the body reads these variables, and so the macro accepts what they stand for.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

struct Statement {
  enum class Kind : uint8_t {
    // Each comment lists the expressions, then the blocks.
    kOutput,       // value
    kIf,           // conditions...; one for each and maybe one for `else`
    kFor,          // items, maybe a condition; body, `else`
    kSet,          // value
    kSetBlock,     // filters; body
    kFilterBlock,  // filters; body
    kWith,         // a tuple of values; body
    kMacro,        // ; body
    kCall,         // call; the body of `caller`
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  std::optional<Expression> target;  // a variable, an attribute of a namespace or a tuple of targets
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  Signature signature;
};

}  // namespace krait::jinja
