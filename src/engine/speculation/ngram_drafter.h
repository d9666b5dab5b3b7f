#pragma once

#include <cstdint>
#include <vector>

#include "engine/speculation/by_slot.h"
#include "engine/speculation/drafter.h"

namespace krait {

// Finds the earlier place in a sequence that ends most like it, and guesses that the same follows. It looks
// at no other sequence, so nothing can be learnt of one from another's speed.
class NgramDrafter final : public Drafter {
 public:
  void extend(std::span<Proposal* const> proposals) override;
  bool is_free() const override { return true; }
  void start(const Sequence& sequence) override;

 private:
  // The earlier token that stands for the next one, and how many tokens before the two are the same.
  struct Match {
    int source = 0;
    int length = 0;
  };

  // Chains of the positions that follow the same pair of tokens, or one with the same hash. 0 ends a chain.
  struct Index {
    std::vector<int32_t> latest;    // by hash
    std::vector<int32_t> previous;  // by position
    Match match;                    // of the last proposal
    int matched_at = 0;             // the sequence's length then

    void look_up(std::span<const TokenId> tokens);
  };

  BySlot<Index> indexes_;
};

}  // namespace krait
