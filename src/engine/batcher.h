#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/generation.h"
#include "engine/runner.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"

namespace krait {

struct TokenCounts {
  int64_t prompt = 0;  // of the sequences that have been read to the end
  int64_t generated = 0;
  int64_t computed = 0;  // rows of all steps, less drafts
};

// Runs generations together, a step at a time, on the caller's thread.
class Batcher {
 public:
  // Without a drafter it does not speculate.
  explicit Batcher(Runner& runner, const CacheOptions& cache = {}, std::unique_ptr<Drafter> drafter = nullptr,
                   bool adaptive = false);

  void add(Generation& generation) { scheduler_.add(generation); }

  // Frees all that it holds. A generation that has finished must be removed before the next step.
  void remove(Generation& generation) { scheduler_.remove(generation, !generation.output().failed()); }

  // There must be a generation to advance. If the runner throws, those in the step fail. What this
  // throws, as for a DeviceFailure, leaves the batcher of no more use.
  void step();

  PrefixCache& cache() { return cache_; }
  const PrefixCache& cache() const { return cache_; }
  SchedulerLoad load() const { return scheduler_.load(); }
  const TokenCounts& counts() const { return counts_; }
  const ReuseCounts& reuse() const { return scheduler_.reuse(); }
  SpeculationStats speculation() const { return speculator_ ? speculator_->stats() : SpeculationStats(); }

 private:
  void fill_step(std::span<const Chunk> chunks);
  void hand_out_answers(std::span<const Chunk> chunks);

  Runner& runner_;
  PrefixCache cache_;
  std::unique_ptr<Speculator> speculator_;
  Scheduler scheduler_;
  TokenCounts counts_;

  // The step's buffers, kept so that a step allocates nothing.
  std::vector<TokenId> tokens_;
  std::vector<SequenceStep> sequences_;
  std::vector<TokenQuery> queries_;
  std::vector<size_t> query_ends_;  // one for each chunk
  std::vector<TokenLogprob> answers_;
};

}  // namespace krait
