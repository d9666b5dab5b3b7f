#pragma once

#include <vector>

#include "engine/speculation/by_slot.h"
#include "engine/speculation/drafter.h"

namespace krait {

// Guesses with the runner's draft model or head, which takes its own likeliest token each time.
class ModelDrafter final : public Drafter {
 public:
  // A head `follows_steps`: the runner keeps it up to date. A model is fed only when it is needed.
  ModelDrafter(Runner& runner, bool follows_steps) : runner_(runner), follows_steps_(follows_steps) {}

  void extend(std::span<Proposal* const> proposals) override;
  void start(const Sequence& sequence) override { fed_[sequence] = {sequence.computed}; }
  void catch_up(const Sequence& sequence, int position) override;

 private:
  // What the draft model has taken in: so many of the sequence's tokens, and then some guesses.
  struct Fed {
    int length = 0;
    std::vector<TokenId> guesses;
  };

  void confirm_guesses(const Sequence& sequence, int position);
  void add_run(const Sequence& sequence, int first_position, std::span<const TokenId> tokens, int tentative);
  void run();

  Runner& runner_;
  bool follows_steps_;
  BySlot<Fed> fed_;

  std::vector<TokenId> tokens_;
  std::vector<SequenceStep> sequences_;
  std::vector<TokenQuery> queries_;
  std::vector<TokenLogprob> answers_;
};

}  // namespace krait
