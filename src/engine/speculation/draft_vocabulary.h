#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace krait {

// The tokens that a draft may be, in whole panels of the head's rows: the start of the vocabulary, where a
// tokenizer puts its commonest tokens, and those that lie beside any that was seen of late. So a draft reads
// a fraction of the head, in whatever language.
class DraftVocabulary {
 public:
  explicit DraftVocabulary(int vocab_size);

  void see(std::span<const TokenId> tokens);

  std::span<const int32_t> panels() const { return panels_; }  // in order
  int size() const;
  TokenId token_at(int column) const;

 private:
  int vocab_size_;
  std::vector<int32_t> panels_;
  std::vector<int64_t> last_seen_;  // by panel; 0 if it is not among them
  int64_t now_ = 0;
};

}  // namespace krait
