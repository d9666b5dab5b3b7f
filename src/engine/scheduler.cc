#include "engine/scheduler.h"

#include <algorithm>

#include "engine/snapshot_plan.h"

namespace krait {
namespace {

constexpr int kLeastSharedTokens = 32;  // that are worth waiting for another sequence to compute

}  // namespace

// No more sequences run than a step has rows, so every decode rides in every step.
Scheduler::Scheduler(const RunnerLimits& limits, PrefixCache& cache, SlotListener* listener)
    : limits_(limits),
      cache_(cache),
      listener_(listener),
      takes_snapshots_(cache.options().enabled && limits.memory.snapshot_pages > 0),
      slots_(std::min(limits.slots, limits.max_step_tokens)) {}

void Scheduler::add(Sequence& sequence) { queued_.push_back(&sequence); }

void Scheduler::remove(Sequence& sequence, bool is_sound) {
  if (sequence.slot == Sequence::kNoSlot) {
    queued_.erase(std::ranges::find(queued_, &sequence));
    return;
  }
  cache_.stop();
  if (is_sound) keep(sequence, {sequence.computed, SnapshotRole::kTurn});
  release(sequence);
}

std::span<Chunk> Scheduler::next_step() {
  grow_running();
  admit_queued();
  step_.clear();
  plan_decodes();
  plan_prefills();
  plan_draft_room();
  return step_;
}

// A slot can resume at any of the drafts that it has just taken, so a stop may lie among them.
void Scheduler::complete(const Chunk& chunk, int accepted) {
  Sequence& sequence = *chunk.sequence;
  sequence.computed = chunk.end() + accepted;
  for (Landmark stop = next_stop(sequence); stop.position <= sequence.computed; stop = next_stop(sequence)) {
    if (!sequence.stops.empty() && sequence.stops.back().position == stop.position) sequence.stops.pop_back();
    keep(sequence, stop);
  }
  if (!takes_snapshots_ && chunk.token_count > 1) keep(sequence, {sequence.computed});
}

SchedulerLoad Scheduler::load() const {
  return {.running = slots_.used(),
          .queued = static_cast<int>(queued_.size()),
          .used_pages = cache_.pages().held_by_sequences()};
}

int Scheduler::missing_pages(const Sequence& sequence, int length) const {
  return limits_.memory.pages_for(length) - static_cast<int>(sequence.pages.size());
}

void Scheduler::grow_running() {
  for (size_t i = 0; i < running_.size();) {
    if (Sequence& sequence = *running_[i];
        missing_pages(sequence, sequence.length()) <= cache_.pages().obtainable()) {
      cache_.grow(sequence.pages, sequence.length());
      ++i;
    } else {
      Sequence& youngest = *running_.back();
      cache_.stop();
      release(youngest);
      ++youngest.preemptions;
      queued_.push_front(&youngest);
    }
  }
}

// One that waits for another's prefix has a slot set aside, and lets those behind it pass.
void Scheduler::admit_queued() {
  for (int waiting = 0; waiting < std::min<int64_t>(std::ssize(queued_), slots_.available());) {
    Sequence& sequence = *queued_[waiting];
    const int most = std::min(sequence.most_reused, sequence.length() - 1);
    const CacheHit hit = cache_.find(sequence.prefix(), most);
    // A spare page for each running sequence keeps the newcomer from being preempted at once.
    const int spare = limits_.memory.has_kv ? slots_.used() : 0;
    if (cache_.pages_to_start(hit, sequence.length()) + spare > cache_.pages().obtainable()) return;
    if (follows_another(sequence, most, hit.length)) {
      ++waiting;
    } else {
      queued_.erase(queued_.begin() + waiting);
      start(sequence, most, hit);
    }
  }
}

// If a running sequence has yet to compute a start that the two have in common, asks it to leave that in the
// cache.
bool Scheduler::follows_another(const Sequence& sequence, int most, int hit_length) {
  if (!cache_.options().enabled) return false;
  Sequence* leader = nullptr;
  int longest = hit_length;
  for (Sequence* other : running_) {
    if (other->pending() <= 1 || other->cache_salt != sequence.cache_salt) continue;
    const int common = common_length(sequence.tokens.first(most), other->tokens);
    const bool is_worth_it = common >= hit_length + kLeastSharedTokens ||
                             std::ranges::count(other->stops, common, &Landmark::position) > 0;
    if (is_worth_it && common > std::max(longest, other->computed)) {
      leader = other;
      longest = common;
    }
  }
  if (leader != nullptr && takes_snapshots_) add_stop(*leader, {longest, SnapshotRole::kShared});
  return leader != nullptr;
}

void Scheduler::start(Sequence& sequence, int most, const CacheHit& hit) {
  const int matched = hit.path.matched;
  running_.push_back(&sequence);
  sequence.slot = slots_.take();
  sequence.computed =
      cache_.start(sequence.prefix(), most, hit, sequence.landmarks, sequence.slot, sequence.pages);
  sequence.last_kept = sequence.computed;
  if (takes_snapshots_) plan_stops(sequence, matched);
  if (sequence.preemptions == 0) {
    sequence.reused = sequence.computed;
    reuse_.matched += std::max(matched, sequence.computed);
    reuse_.reused += sequence.computed;
  }
  sequence.reused = std::min(sequence.reused, sequence.computed);
  if (listener_ != nullptr) listener_->started(sequence);
}

void Scheduler::plan_decodes() {
  prefilling_.clear();
  for (Sequence* sequence : running_) {
    if (sequence->pending() == 1) {
      step_.push_back({.sequence = sequence, .first_position = sequence->computed, .token_count = 1});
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

  const int free_rows = limits_.max_step_tokens - static_cast<int>(step_.size());
  int planned = 0;
  for (Sequence* sequence : prefilling_) {
    // Whatever is already in the step is waiting for a token.
    const int share = step_.empty() ? free_rows : std::min(free_rows, limits_.shared_prefill_tokens);
    if (planned >= share) return;
    const int end =
        takes_snapshots_ ? std::min(sequence->length(), next_stop(*sequence).position) : sequence->length();
    const int token_count = std::min(end - sequence->computed, share - planned);
    step_.push_back({.sequence = sequence, .first_position = sequence->computed, .token_count = token_count});
    planned += token_count;
  }
}

// Drafts get only the rows and pages that nobody needs.
void Scheduler::plan_draft_room() {
  int free_rows = limits_.max_step_tokens;
  for (const Chunk& chunk : step_) free_rows -= chunk.token_count;
  for (Chunk& chunk : step_) {
    Sequence& sequence = *chunk.sequence;
    if (sequence.pending() > 1 || chunk.first_position == 0) continue;
    const int room = std::min({limits_.rollback, free_rows, sequence.max_length - sequence.length() - 1});
    if (room <= 0 || missing_pages(sequence, sequence.length() + room) > cache_.pages().obtainable())
      continue;
    cache_.grow(sequence.pages, sequence.length() + room);
    chunk.draft_room = room;
    free_rows -= room;
  }
}

Landmark Scheduler::next_stop(const Sequence& sequence) const {
  const auto due =
      static_cast<int>(std::min<int64_t>(INT_MAX, int64_t{sequence.last_kept} + cache_.options().interval));
  return !sequence.stops.empty() && sequence.stops.back().position <= due ? sequence.stops.back()
                                                                          : Landmark{due};
}

void Scheduler::keep(Sequence& sequence, Landmark place) {
  sequence.last_kept = place.position;
  if (!cache_.options().enabled) return;
  if (listener_ != nullptr) listener_->keeping(sequence, place.position);
  cache_.keep(sequence.prefix().first(place.position), place.role, sequence.slot, sequence.pages);
}

void Scheduler::release(Sequence& sequence) {
  std::erase(running_, &sequence);
  slots_.give_back(sequence.slot);
  cache_.release(sequence.pages);
  sequence.slot = Sequence::kNoSlot;
  sequence.computed = 0;
}

}  // namespace krait
