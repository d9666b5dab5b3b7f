#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "engine/scheduler.h"
#include "engine/speculation/by_slot.h"
#include "engine/speculation/draft_policy.h"
#include "engine/speculation/drafter.h"

namespace krait {

struct SpeculationStats {
  int64_t steps = 0;  // of one sequence each, with or without drafts
  // By place in the chain.
  std::array<int64_t, kMaxDrafts> drafted{};
  std::array<int64_t, kMaxDrafts> accepted{};
};

// Chooses the drafts of each step. They bear on its speed alone, never on the tokens.
class Speculator final : public SlotListener {
 public:
  // Unless it is `adaptive`, it fills all the room that a chunk has.
  Speculator(std::unique_ptr<Drafter> drafter, bool adaptive)
      : drafter_(std::move(drafter)), adaptive_(adaptive) {}

  // For each step, in this order: before it runs, right after, and once the sequences have their new tokens.
  void propose(std::span<Chunk> chunks);
  void step_has_run() { verified_ = Clock::now(); }
  void learn(std::span<const Chunk> chunks);

  void started(const Sequence& sequence) override;
  void keeping(const Sequence& sequence, int position) override { drafter_->catch_up(sequence, position); }

  const SpeculationStats& stats() const { return stats_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Plan : Proposal {
    Chunk* chunk = nullptr;
    Acceptance acceptance;
    Prospect prospect;
  };

  bool is_worth_drafting(const Plan& plan, const StepCosts& costs) const;
  bool takes_last_draft(Plan& plan, const StepCosts& costs) const;

  std::unique_ptr<Drafter> drafter_;
  bool adaptive_;
  Acceptance acceptance_;           // over all sequences
  std::map<int, StepCosts> costs_;  // by the number of sequences in the step
  BySlot<Plan> plans_;
  SpeculationStats stats_;

  // Of the step in hand.
  std::vector<Proposal*> growing_;
  int sequences_ = 0;
  int passes_ = 0;
  Clock::time_point begun_;
  Clock::time_point drafted_;
  Clock::time_point verified_;
};

}  // namespace krait
