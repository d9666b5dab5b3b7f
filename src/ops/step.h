#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

namespace krait {

inline constexpr int kPageTokens = 32;  // positions in one KV page

// A run of consecutive tokens of one sequence. Prefill and decode differ only in the count.
struct SequenceStep {
  int first_position = 0;
  int token_count = 0;
  int state_slot = 0;
  bool starts_empty = false;       // the slot's old contents are overwritten, never read
  std::span<const int32_t> pages;  // page i holds positions from i * kPageTokens; covers this run too
};

// One forward pass. Row r of every activation belongs to tokens[r].
struct Step {
  std::span<const TokenId> tokens;          // each sequence's run, in the order of `sequences`
  std::span<const SequenceStep> sequences;  // no slot or page appears twice
};

}  // namespace krait
