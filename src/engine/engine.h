#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "base/busy.h"
#include "engine/batcher.h"
#include "engine/job.h"
#include "engine/waker.h"
#include "ops/device_failure.h"

namespace krait {

inline constexpr int kDefaultMaxQueued = 2 * kMaxSequences;

struct EngineOptions {
  std::vector<TokenId> eos_tokens;
  int max_queued = kDefaultMaxQueued;  // unfinished sequences beyond the number of slots
  std::optional<uint64_t> seed;        // of the seeds for requests that bring none
  bool repeats_seed = false;           // they all get that seed itself
  CacheOptions cache;
  SpeculationOptions speculation;
  std::function<void()> on_failure;  // called on the engine's thread if it can go on no longer
};

struct EngineStats {
  SchedulerLoad load;
  TokenCounts tokens;
  ReuseCounts reuse;
  CacheStats cache;
  DiskStats disk;
  SpeculationStats speculation;
  int64_t cancelled = 0;  // sequences
  int64_t preemptions = 0;
};

// Generates on a thread of its own, which sleeps while there is no work. Any thread may call it.
class Engine {
 public:
  // `runner` must outlive the engine, and is called from the engine's thread alone.
  Engine(Runner& runner, Tokenizer tokenizer, EngineOptions options);

  // Waits for the step in progress, and fails whatever has not finished.
  ~Engine();

  // Takes all of the requests, or throws an Error and takes none.
  Job submit(std::vector<Request> requests, Delivery delivery);

  // Empties the cache after the step in progress, and returns then. Running sequences go on.
  void flush_cache();

  // Whether a request's landmarks are of any use.
  bool takes_snapshots() const { return takes_snapshots_; }
  const RunnerLimits& limits() const { return context_.limits; }
  const Tokenizer& tokenizer() const { return context_.tokenizer; }
  EngineStats stats() const;

  // Once the device has failed, all that was unfinished has ended with an error, and this throws a
  // DeviceFailure. So do submit() and flush_cache().
  void throw_if_failed() const;

 private:
  struct Entry {
    Generation generation;
    std::shared_ptr<Channel> channel;
    size_t index;  // of its output in the job
  };

  void run();
  void give_up(const char* cause);
  bool wait_for_work();
  void flush_if_asked();
  void retire_and_deliver();
  void deliver();

  const GenerationContext context_;
  const bool takes_snapshots_;
  const size_t capacity_;  // sequences, running or queued
  const std::function<void()> on_failure_;

  // The engine's thread alone.
  Batcher batcher_;
  std::list<Entry> entries_;
  std::list<Entry> retired_;
  std::vector<std::shared_ptr<Channel>> due_;
  Waker waker_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable woken_;
  std::list<Entry> arrivals_;
  std::mt19937_64 seeds_;
  std::optional<uint64_t> fixed_seed_;
  EngineStats stats_;  // `queued` counts the arrivals too
  std::vector<std::promise<void>> flushes_;
  bool stopping_ = false;
  std::optional<DeviceFailure> failure_;

  std::thread thread_;
};

}  // namespace krait
