#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/speculation.h"
#include "engine/runner.h"
#include "engine/sequence.h"

namespace krait {

// Guesses at how a sequence goes on.
struct Proposal {
  const Sequence* sequence = nullptr;
  std::vector<TokenId> tokens;
  // The drafter's own idea of each token's chance, from 0 to 1. It need only rank them.
  std::vector<float> confidences;

  void add(TokenId token, float confidence) {
    tokens.push_back(token);
    confidences.push_back(confidence);
  }
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // Adds one token to each proposal for which it has a guess. All have as many so far, and the drafter has
  // caught up with all but the last two tokens of their sequences.
  virtual void extend(std::span<Proposal* const> proposals) = 0;

  // Whether extend() takes no time to speak of.
  virtual bool is_free() const { return false; }

  // The sequence has taken its slot, with what the cache had.
  virtual void start(const Sequence& /*sequence*/) {}

  // Brings what the drafter keeps in the sequence's slot and pages up to this position.
  virtual void catch_up(const Sequence& /*sequence*/, int /*position*/) {}
};

// Null for kNone.
std::unique_ptr<Drafter> make_drafter(SpeculationAlgorithm algorithm, Runner& runner);

}  // namespace krait
