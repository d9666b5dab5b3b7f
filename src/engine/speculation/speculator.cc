#include "engine/speculation/speculator.h"

#include <algorithm>

namespace krait {

void Speculator::started(const Sequence& sequence) {
  plans_[sequence].acceptance = acceptance_.as_prior();
  drafter_->start(sequence);
}

void Speculator::propose(std::span<Chunk> chunks) {
  sequences_ = static_cast<int>(chunks.size());
  const StepCosts& costs = costs_.try_emplace(sequences_, sequences_).first->second;
  // Beside a prompt the processor is busy already, and a draft would cost as much as a token.
  const bool holds_back = adaptive_ && (costs.wants_plain_step() ||
                                        std::ranges::max(chunks, {}, &Chunk::token_count).token_count > 1);
  growing_.clear();
  for (Chunk& chunk : chunks) {
    Plan& plan = plans_[*chunk.sequence];
    plan.sequence = chunk.sequence;
    plan.tokens.clear();
    plan.confidences.clear();
    plan.chunk = &chunk;
    plan.prospect = {.cost = 1.0 / sequences_};
    if (!holds_back && is_worth_drafting(plan, costs)) growing_.push_back(&plan);
  }
  // Not timed: it is a cost of taking drafting up again, and not of keeping it up.
  for (const Proposal* proposal : growing_)
    drafter_->catch_up(*proposal->sequence, proposal->sequence->length() - 2);
  begun_ = Clock::now();
  for (passes_ = 0; !growing_.empty(); ++passes_) {
    drafter_->extend(growing_);
    std::erase_if(growing_, [&](Proposal* proposal) {
      Plan& plan = static_cast<Plan&>(*proposal);
      return std::ssize(plan.tokens) == passes_ || !takes_last_draft(plan, costs) ||
             !is_worth_drafting(plan, costs);
    });
  }
  // Only now do the tokens stay where they are.
  for (Chunk& chunk : chunks)
    chunk.drafts = std::span(plans_[*chunk.sequence].tokens).first(chunk.drafts.size());
  drafted_ = Clock::now();
}

bool Speculator::is_worth_drafting(const Plan& plan, const StepCosts& costs) const {
  if (std::ssize(plan.tokens) == plan.chunk->draft_room) return false;
  return !adaptive_ || drafter_->is_free() || (plan.tokens.empty() && costs.wants_drafts()) ||
         plan.prospect.gains(plan.acceptance.chance(), costs.per_row() + costs.per_pass() / sequences_);
}

bool Speculator::takes_last_draft(Plan& plan, const StepCosts& costs) const {
  const double chance = plan.acceptance.chance(plan.confidences.back());
  if (adaptive_ && !plan.prospect.gains(chance, costs.per_row()) &&
      !(plan.tokens.size() == 1 && costs.wants_drafts()))
    return false;
  plan.prospect.add(chance, costs.per_row() + costs.per_pass() / sequences_);
  plan.chunk->drafts = plan.tokens;
  return true;
}

// A step shows one token more than it had drafts for, so a guess that was left out is judged too.
void Speculator::learn(std::span<const Chunk> chunks) {
  int drafts = 0;
  bool only_decodes = true;
  for (const Chunk& chunk : chunks) {
    only_decodes = only_decodes && chunk.token_count == 1;
    if (chunk.draft_room == 0) continue;
    Plan& plan = plans_[*chunk.sequence];
    const std::span<const TokenId> drawn = chunk.sequence->tokens.subspan(chunk.end());
    const int right = common_length(plan.tokens, drawn);
    for (int i = 0; i <= right && i < std::ssize(plan.tokens) && i < std::ssize(drawn); ++i) {
      for (Acceptance* record : {&plan.acceptance, &acceptance_})
        record->count(plan.confidences[i], i < right);
    }
    ++stats_.steps;
    for (int i = 0; i < std::ssize(chunk.drafts); ++i, ++drafts) {
      ++stats_.drafted[i];
      stats_.accepted[i] += i < right ? 1 : 0;
    }
  }
  const auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  if (only_decodes)
    costs_.at(sequences_)
        .count_step(seconds(verified_ - drafted_), drafts, seconds(drafted_ - begun_), passes_);
}

}  // namespace krait
