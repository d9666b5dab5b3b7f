#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/token.h"

namespace krait {

inline constexpr int kPageTokens = 32;  // positions in one KV page

// One layer's part of every KV page, or of every state slot. A page or slot is one piece of memory for all
// layers.
struct Strided {
  std::byte* first = nullptr;
  size_t stride = 0;

  constexpr std::byte* operator[](int number) const { return first + number * stride; }
};

// A run of consecutive tokens of one sequence. Prefill and decode differ only in the count.
struct SequenceStep {
  int first_position = 0;
  int token_count = 0;
  int state_slot = 0;
  bool starts_empty = false;       // the slot's old contents are overwritten, never read
  std::span<const int32_t> pages;  // page i holds positions from i * kPageTokens; covers this run too
  // The last so many tokens, of this run and perhaps of those before it, may be taken back: a later run may
  // start at any of them. It is at most the slots' rollback, and a token that was final stays so.
  int tentative = 0;

  constexpr int end() const { return first_position + token_count; }
  constexpr int final_end() const { return end() - tentative; }
};

// One forward pass. Row r of every activation belongs to tokens[r].
struct Step {
  std::span<const TokenId> tokens;          // each sequence's run, in the order of `sequences`
  std::span<const SequenceStep> sequences;  // no slot appears twice, nor any page that a run writes
};

}  // namespace krait
