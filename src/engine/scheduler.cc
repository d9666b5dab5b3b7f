#include "engine/scheduler.h"

#include <algorithm>

namespace krait {
namespace {

int missing_pages(const Sequence& sequence) {
  return (sequence.length + kPageTokens - 1) / kPageTokens - static_cast<int>(sequence.pages.size());
}

}  // namespace

// No more sequences run than a step has rows, so every decode rides in every step.
Scheduler::Scheduler(const RunnerLimits& limits)
    : max_step_tokens_(limits.max_step_tokens),
      slots_(std::min(limits.slots, limits.max_step_tokens)),
      pages_(limits.pages) {}

void Scheduler::add(Sequence& sequence) { queued_.push_back(&sequence); }

void Scheduler::remove(Sequence& sequence) {
  if (sequence.slot == Sequence::kNoSlot) {
    queued_.erase(std::ranges::find(queued_, &sequence));
  } else {
    release(sequence);
  }
}

std::span<const Chunk> Scheduler::next_step() {
  grow_running();
  admit_queued();
  step_.clear();
  plan_decodes();
  plan_prefills();
  return step_;
}

SchedulerLoad Scheduler::load() const {
  return {.running = slots_.used(), .queued = static_cast<int>(queued_.size()), .used_pages = pages_.used()};
}

void Scheduler::grow_running() {
  for (size_t i = 0; i < running_.size();) {
    if (missing_pages(*running_[i]) <= pages_.available()) {
      take_pages(*running_[i++]);
    } else {
      Sequence& youngest = *running_.back();
      release(youngest);
      ++youngest.preemptions;
      queued_.push_front(&youngest);
    }
  }
}

void Scheduler::admit_queued() {
  while (!queued_.empty() && slots_.available() > 0) {
    Sequence& sequence = *queued_.front();
    // A spare page for each running sequence keeps the newcomer from being preempted at once.
    if (missing_pages(sequence) + slots_.used() > pages_.available()) return;
    queued_.pop_front();
    running_.push_back(&sequence);
    sequence.slot = slots_.take();
    take_pages(sequence);
  }
}

void Scheduler::plan_decodes() {
  prefilling_.clear();
  for (Sequence* sequence : running_) {
    if (sequence->pending() == 1) {
      plan(*sequence, 1);
    } else {
      prefilling_.push_back(sequence);
    }
  }
}

// The shortest prompt goes first, so that it does not wait for a long one. The oldest goes first in the
// step after it was overtaken, so that short prompts cannot starve it.
void Scheduler::plan_prefills() {
  if (prefilling_.empty()) return;
  const Sequence* oldest = prefilling_.front();
  std::ranges::sort(prefilling_.begin() + (oldest_was_overtaken_ ? 1 : 0), prefilling_.end(), {},
                    &Sequence::pending);
  oldest_was_overtaken_ = prefilling_.front() != oldest;

  const int free_rows = max_step_tokens_ - static_cast<int>(step_.size());
  int planned = 0;
  for (Sequence* sequence : prefilling_) {
    // Whatever is already in the step is waiting for a token.
    const int share = step_.empty() ? free_rows : std::min(free_rows, kSharedPrefillTokens);
    if (planned >= share) return;
    const int token_count = std::min(sequence->pending(), share - planned);
    plan(*sequence, token_count);
    planned += token_count;
  }
}

void Scheduler::plan(Sequence& sequence, int token_count) {
  step_.push_back({.sequence = &sequence, .first_position = sequence.computed, .token_count = token_count});
  sequence.computed += token_count;
}

void Scheduler::take_pages(Sequence& sequence) {
  while (missing_pages(sequence) > 0) sequence.pages.push_back(pages_.take());
}

void Scheduler::release(Sequence& sequence) {
  std::erase(running_, &sequence);
  slots_.give_back(sequence.slot);
  for (const int32_t page : sequence.pages) pages_.give_back(page);
  sequence.slot = Sequence::kNoSlot;
  sequence.pages.clear();
  sequence.computed = 0;
}

}  // namespace krait
