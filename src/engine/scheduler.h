#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/runner.h"
#include "engine/sequence.h"

namespace krait {

struct SchedulerLoad {
  int running = 0;
  int queued = 0;
  int used_pages = 0;  // by running sequences
};

// Of the prompts that have started, in tokens.
struct ReuseCounts {
  int64_t matched = 0;  // that the cache had seen
  int64_t reused = 0;   // and had a state for
};

// Whoever else keeps something in the slots and pages.
class SlotListener {
 public:
  virtual ~SlotListener() = default;

  virtual void started(const Sequence& sequence) = 0;
  // The sequence is about to be cached up to this position.
  virtual void keeping(const Sequence& sequence, int position) = 0;
};

// Decides what each step computes. Sequences start in order of arrival, once a slot and the pages for
// their known tokens can be had, from as far in as the cache allows. When a growing one finds no page, the
// youngest gives up all that it holds and starts again later, so the oldest always advances.
class Scheduler {
 public:
  Scheduler(const RunnerLimits& limits, PrefixCache& cache, SlotListener* listener = nullptr);

  // A sequence stays where it is until it is removed, and never outgrows the context.
  void add(Sequence& sequence);
  // What it has computed is cached if it is sound.
  void remove(Sequence& sequence, bool is_sound);

  // Before the next call, each chunk must be completed or its sequence removed as unsound, and each sequence
  // that has nothing pending must be removed.
  std::span<Chunk> next_step();

  // The chunk has run, and so many of its drafts have joined the sequence.
  void complete(const Chunk& chunk, int accepted);

  SchedulerLoad load() const;
  const ReuseCounts& reuse() const { return reuse_; }

 private:
  int missing_pages(const Sequence& sequence, int length) const;
  void grow_running();
  void admit_queued();
  bool follows_another(const Sequence& sequence, int most, int hit_length);
  void start(Sequence& sequence, int most, const CacheHit& hit);
  void plan_decodes();
  void plan_prefills();
  void plan_draft_room();
  Landmark next_stop(const Sequence& sequence) const;
  void keep(Sequence& sequence, Landmark place);
  void release(Sequence& sequence);

  RunnerLimits limits_;
  PrefixCache& cache_;
  SlotListener* listener_;
  bool takes_snapshots_;
  NumberPool slots_;
  std::deque<Sequence*> queued_;    // oldest first
  std::vector<Sequence*> running_;  // in order of starting
  std::vector<Sequence*> prefilling_;
  std::vector<Chunk> step_;
  bool oldest_was_overtaken_ = false;
  ReuseCounts reuse_;
};

}  // namespace krait
