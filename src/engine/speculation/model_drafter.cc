#include "engine/speculation/model_drafter.h"

#include <cmath>

namespace krait {

void ModelDrafter::extend(std::span<Proposal* const> proposals) {
  const int depth = static_cast<int>(proposals.front()->tokens.size());
  for (const Proposal* proposal : proposals) {
    const Sequence& sequence = *proposal->sequence;
    Fed& fed = fed_[sequence];
    if (depth == 0) {
      confirm_guesses(sequence, sequence.length() - 1);
      add_run(sequence, fed.length, sequence.tokens.subspan(fed.length), 0);
      fed.length = sequence.length();
      fed.guesses.clear();
    } else {
      add_run(sequence, sequence.length() + depth - 1, std::span(proposal->tokens).last(1), depth);
      fed.guesses.push_back(proposal->tokens.back());
    }
    queries_.push_back(
        {.row = static_cast<int>(tokens_.size()) - 1, .filter = {.temperature = 0}, .wants_logprob = true});
  }
  run();
  for (size_t i = 0; i < proposals.size(); ++i) {
    if (answers_[i].token != kNoToken) proposals[i]->add(answers_[i].token, std::exp(answers_[i].logprob));
  }
}

void ModelDrafter::catch_up(const Sequence& sequence, int position) {
  confirm_guesses(sequence, position);
  for (Fed& fed = fed_[sequence]; fed.length < position;) {
    const int count = std::min(position - fed.length, runner_.limits().max_step_tokens);
    add_run(sequence, fed.length, sequence.tokens.subspan(fed.length, count), 0);
    run();
    fed.length += count;
    fed.guesses.clear();
  }
}

// Guesses that the sequence has since made its own, up to a position, need not be fed again.
void ModelDrafter::confirm_guesses(const Sequence& sequence, int position) {
  Fed& fed = fed_[sequence];
  if (follows_steps_) {
    fed.length = position;
  } else if (fed.length < position) {
    const int right = common_length(fed.guesses, sequence.tokens.subspan(fed.length, position - fed.length));
    fed.length += right;
    fed.guesses.erase(fed.guesses.begin(), fed.guesses.begin() + right);
  }
}

void ModelDrafter::add_run(const Sequence& sequence, int first_position, std::span<const TokenId> tokens,
                           int tentative) {
  tokens_.append_range(tokens);
  sequences_.push_back({.first_position = first_position,
                        .token_count = static_cast<int>(tokens.size()),
                        .state_slot = sequence.slot,
                        .starts_empty = first_position == 0,
                        .pages = sequence.pages,
                        .tentative = tentative});
}

void ModelDrafter::run() {
  const auto clear = [&] {
    tokens_.clear();
    sequences_.clear();
    queries_.clear();
  };
  answers_.assign(queries_.size(), {});
  try {
    runner_.draft({tokens_, sequences_}, queries_, answers_);
  } catch (...) {
    clear();
    throw;
  }
  clear();
}

}  // namespace krait
