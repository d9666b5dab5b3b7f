#pragma once

#include <memory>
#include <span>
#include <string>

#include "grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// All that Krait asks of XGrammar, for one vocabulary. Its tables are made at the first use.
class GrammarLibrary {
 public:
  virtual ~GrammarLibrary() = default;

  // Takes a structural tag's JSON. Any thread may call it, but nothing bounds its time, memory or depth of
  // recursion. Throws an Error for a grammar that is wrong, or of which a part would be ignored.
  virtual std::shared_ptr<const Grammar> compile(const std::string& source) = 0;
};

// Of the special tokens, only the `marks` stand for text. Null in a build without XGrammar.
std::unique_ptr<GrammarLibrary> make_grammar_library(const Tokenizer& tokenizer,
                                                     std::span<const TokenId> marks);

}  // namespace krait
