#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "engine/number_pool.h"
#include "engine/runner.h"

namespace krait {

// The prompt tokens that may share a step with a sequence that waits for its next token. Fewer would
// waste the matrix kernels, and more would lengthen the pause between streamed tokens.
inline constexpr int kSharedPrefillTokens = 64;

// All that the scheduler knows of a generation. Its owner raises `length`; the rest is the scheduler's.
struct Sequence {
  static constexpr int kNoSlot = -1;

  int length = 0;    // tokens of the prompt and the output so far
  int computed = 0;  // of them, those that the slot and the pages hold
  int slot = kNoSlot;
  std::vector<int32_t> pages;
  int preemptions = 0;

  int pending() const { return length - computed; }
};

// One sequence's part of a step.
struct Chunk {
  Sequence* sequence = nullptr;
  int first_position = 0;
  int token_count = 0;
};

struct SchedulerLoad {
  int running = 0;
  int queued = 0;
  int used_pages = 0;
};

// Decides what each step computes. Sequences start in order of arrival, once a slot and the pages for
// their known tokens are free. When a growing one finds no page, the youngest gives up all that it holds
// and is computed again later, so the oldest always advances.
class Scheduler {
 public:
  explicit Scheduler(const RunnerLimits& limits);

  // A sequence stays where it is until it is removed, and never outgrows the context.
  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  // The next step, which counts as computed from now on. Before the next call, each sequence that has
  // nothing pending must grow or be removed.
  std::span<const Chunk> next_step();

  SchedulerLoad load() const;

 private:
  void grow_running();
  void admit_queued();
  void plan_decodes();
  void plan_prefills();
  void plan(Sequence& sequence, int token_count);
  void take_pages(Sequence& sequence);
  void release(Sequence& sequence);

  int max_step_tokens_;
  NumberPool slots_;
  NumberPool pages_;
  std::deque<Sequence*> queued_;    // oldest first
  std::vector<Sequence*> running_;  // oldest first, and older than any that is queued
  std::vector<Sequence*> prefilling_;
  std::vector<Chunk> step_;
  bool oldest_was_overtaken_ = false;
};

}  // namespace krait
