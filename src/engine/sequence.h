#pragma once

#include <climits>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cache/prefix.h"

namespace krait {

// All that the scheduler knows of a generation.
struct Sequence {
  static constexpr int kNoSlot = -1;

  // Set by its owner.
  std::span<const TokenId> tokens;  // the prompt and the output so far
  std::string_view cache_salt;
  std::span<const Landmark> landmarks;  // what a chat template tells of the prompt
  int max_length = INT_MAX;
  int most_reused = INT_MAX;  // tokens from here on are computed, since their logits are wanted

  // The scheduler's.
  int computed = 0;  // tokens that the slot and the pages hold
  int slot = kNoSlot;
  std::vector<int32_t> pages;
  std::vector<Landmark> stops;  // where it has yet to leave a snapshot, the nearest last
  int last_kept = 0;            // where it last did
  int reused = 0;               // tokens of the prompt that were never computed for it
  int preemptions = 0;

  int length() const { return static_cast<int>(tokens.size()); }
  int pending() const { return length() - computed; }
  Prefix prefix() const { return {tokens, cache_salt}; }
};

// One sequence's part of a step.
struct Chunk {
  Sequence* sequence = nullptr;
  int first_position = 0;
  int token_count = 0;              // of the sequence's own
  int draft_room = 0;               // how many guesses may follow those
  std::span<const TokenId> drafts;  // the guesses that do

  int end() const { return first_position + token_count; }
};

}  // namespace krait
