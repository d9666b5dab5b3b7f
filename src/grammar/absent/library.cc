#include "grammar/library.h"

namespace krait {

std::unique_ptr<GrammarLibrary> make_grammar_library(const Tokenizer& /*tokenizer*/,
                                                     std::span<const TokenId> /*marks*/) {
  return nullptr;
}

}  // namespace krait
