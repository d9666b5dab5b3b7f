#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "grammar/grammar.h"

namespace krait {

// Keeps one output to a grammar. It never throws, since that would fail every sequence of the step.
class Constraint {
 public:
  // `stop_tokens` must outlive this.
  Constraint(const Grammar& grammar, std::span<const TokenId> stop_tokens, int vocab_size);

  // Finds the tokens that may come next, and after each draft.
  void look_ahead(std::span<const TokenId> drafts);

  // After so many of the drafts. Empty where no draw can count: past a draft that is banned or ends the
  // output, or at a dead end.
  std::span<const uint32_t> allowed(size_t drafts) const;

  void advance(TokenId token);

  // Why the output cannot go on, if so.
  const std::string& fault() const { return fault_; }

 private:
  template <class Work>
  void guard(Work work);

  std::span<const TokenId> stop_tokens_;
  size_t mask_words_;
  std::unique_ptr<Matcher> matcher_;
  std::vector<uint32_t> masks_;  // [mask_count_][mask_words_]
  size_t mask_count_ = 0;
  double seconds_left_;
  std::string fault_;
};

}  // namespace krait
