#include "engine/engine.h"

#include <utility>

namespace krait {
namespace {

// Far apart, so that the choices of one seed are not those of the next.
constexpr uint64_t kSeedStride = 0x9E3779B97F4A7C15;
constexpr uint64_t kDefaultFixedSeed = 42;  // as in SGLang

GenerationContext make_context(const RunnerLimits& limits, Tokenizer tokenizer, std::vector<TokenId> eos) {
  std::erase_if(eos, [&](TokenId token) { return token < 0 || token >= limits.vocab_size; });
  return {.limits = limits, .tokenizer = std::move(tokenizer), .eos_tokens = std::move(eos)};
}

}  // namespace

Engine::Engine(Runner& runner, Tokenizer tokenizer, EngineOptions options)
    : context_(make_context(runner.limits(), std::move(tokenizer), std::move(options.eos_tokens))),
      takes_snapshots_(options.cache.enabled && runner.limits().memory.snapshot_pages > 0),
      capacity_(static_cast<size_t>(options.max_queued) + runner.limits().slots),
      on_failure_(std::move(options.on_failure)),
      batcher_(runner, options.cache, make_drafter(options.speculation.algorithm, runner),
               options.speculation.adaptive),
      seeds_(options.seed.value_or(std::random_device()())),
      fixed_seed_(options.repeats_seed ? options.seed.value_or(kDefaultFixedSeed)
                                       : std::optional<uint64_t>()),
      thread_(&Engine::run, this) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

Job Engine::submit(std::vector<Request> requests, Delivery delivery) {
  check_requests(requests, limits());
  const size_t count = count_sequences(requests);
  if (count > capacity_) {
    throw Error("the request has {} sequences (prompts times n), and the server holds {}", count, capacity_);
  }
  auto channel = std::make_shared<Channel>(count, delivery);
  Job job(channel);

  const std::scoped_lock lock(mutex_);
  if (failure_) throw DeviceFailure(*failure_);
  if (stats_.load.running + stats_.load.queued + count > capacity_) {
    throw Busy("the queue is full, with {} sequences waiting; try again later", stats_.load.queued);
  }
  std::list<Entry> entries;
  for (Request& request : requests) {
    const uint64_t seed = request.sampling.seed.value_or(fixed_seed_.value_or(seeds_()));
    const auto shared = std::make_shared<const Request>(std::move(request));
    for (int choice = 0; choice < shared->sampling.choices; ++choice) {
      entries.push_back({Generation(shared, seed + choice * kSeedStride, context_), channel, entries.size()});
    }
  }
  arrivals_.splice(arrivals_.end(), entries);
  stats_.load.queued += static_cast<int>(count);
  woken_.notify_one();
  return job;
}

void Engine::flush_cache() {
  std::unique_lock lock(mutex_);
  if (failure_) throw DeviceFailure(*failure_);
  const std::future<void> done = flushes_.emplace_back().get_future();
  lock.unlock();
  woken_.notify_one();
  done.wait();
}

EngineStats Engine::stats() const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats = stats_;
  stats.disk = batcher_.cache().disk_stats();
  return stats;
}

void Engine::throw_if_failed() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) throw DeviceFailure(*failure_);
}

void Engine::run() try {
  while (wait_for_work()) {
    if (!entries_.empty()) batcher_.step();
    retire_and_deliver();
    flush_if_asked();
  }
  for (Entry& entry : entries_) entry.generation.fail("the engine has stopped");
  retire_and_deliver();
} catch (const std::exception& error) {
  give_up(error.what());
}

// The scheduler and the cache may have been stopped halfway, so they are left alone.
void Engine::give_up(const char* cause) {
  {
    const std::scoped_lock lock(mutex_);
    failure_ = DeviceFailure("{}", cause);
    entries_.splice(entries_.end(), arrivals_);
    flushes_.clear();
  }
  for (Entry& entry : entries_) {
    if (!entry.generation.output().finished()) entry.generation.fail(cause);
  }
  deliver();
  if (on_failure_) on_failure_();
}

bool Engine::wait_for_work() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] {
    return stopping_ || !arrivals_.empty() || !entries_.empty() || !flushes_.empty();
  };
  for (bool has_chores = true; has_chores && !has_work(); lock.lock()) {
    lock.unlock();
    has_chores = batcher_.cache().commit_ahead();
  }
  woken_.wait(lock, has_work);
  for (Entry& entry : arrivals_) batcher_.add(entry.generation);
  entries_.splice(entries_.end(), arrivals_);
  return !stopping_;
}

void Engine::flush_if_asked() {
  std::unique_lock lock(mutex_);
  std::vector<std::promise<void>> asked = std::exchange(flushes_, {});
  if (asked.empty()) return;
  lock.unlock();
  batcher_.cache().flush();
  lock.lock();
  stats_.cache = batcher_.cache().stats();
  for (std::promise<void>& flush : asked) flush.set_value();
}

// A sequence's place is free, and the stats say so, before its reader learns that it has finished.
void Engine::retire_and_deliver() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    Output& output = entry->generation.output();
    if (!output.finished() && entry->channel->is_aborted(entry->index))
      output.finish.reason = Finish::Reason::kAborted;
    if (!output.finished() && !entry->channel->is_abandoned()) continue;
    batcher_.remove(entry->generation);
    retired_.splice(retired_.end(), entries_, entry);
  }
  {
    const std::scoped_lock lock(mutex_);
    stats_.load = batcher_.load();
    stats_.load.queued += static_cast<int>(arrivals_.size());
    stats_.tokens = batcher_.counts();
    stats_.reuse = batcher_.reuse();
    stats_.cache = batcher_.cache().stats();
    stats_.speculation = batcher_.speculation();
    for (Entry& entry : retired_) {
      const Output& output = entry.generation.output();
      stats_.cancelled += output.finished() && !output.aborted() ? 0 : 1;
      stats_.preemptions += entry.generation.preemptions;
    }
  }
  deliver();
}

void Engine::deliver() {
  for (std::list<Entry>* list : {&retired_, &entries_}) {
    for (Entry& entry : *list) {
      if (entry.channel->offer(entry.index, entry.generation.output())) due_.push_back(entry.channel);
    }
  }
  waker_.wake(due_);
  retired_.clear();
}

}  // namespace krait
