#include "server/activity.h"

#include <spdlog/spdlog.h>

#include <condition_variable>

#include "server/responses.h"

namespace krait {
namespace {

constexpr auto kStatusInterval = std::chrono::seconds(10);

void log_status(const EngineStats& before, const EngineStats& now, double seconds, int pages) {
  const auto computed = now.tokens.computed - before.tokens.computed;
  const auto generated = now.tokens.generated - before.tokens.generated;
  const auto reused = now.reuse.reused - before.reuse.reused;
  if (computed + generated + now.load.running + now.load.queued == 0) return;
  spdlog::info(
      "{} running, {} queued, {}% of KV in use; tokens/s: {:.1f} computed, {:.1f} reused, {:.1f} generated",
      now.load.running, now.load.queued, int64_t{100} * now.load.used_pages / std::max(pages, 1),
      computed / seconds, reused / seconds, generated / seconds);
}

}  // namespace

Activity::Entry::Entry(Activity& activity, const std::function<Job()>& submit, Ids ids)
    : Entry(activity, submit, std::move(ids), std::scoped_lock(activity.mutex_)) {}

Activity::Entry::Entry(Activity& activity, const std::function<Job()>& submit, Ids ids,
                       const std::scoped_lock<std::mutex>& /*lock*/)
    : job(activity.is_draining_ ? throw shutting_down() : submit()),
      activity_(activity),
      ids_(std::move(ids)),
      place_(activity.entries_.insert(activity.entries_.end(), this)) {}

Activity::Entry::~Entry() {
  const std::scoped_lock lock(activity_.mutex_);
  activity_.entries_.erase(place_);
}

void Activity::abort(const std::optional<std::string>& id) {
  const std::scoped_lock lock(mutex_);
  for (Entry* entry : entries_) {
    for (size_t index = 0; entry->ids_ && index < entry->job.outputs().size(); ++index) {
      if (!id || entry->ids_(index) == *id) entry->job.abort(index);
    }
  }
}

bool Activity::drain() {
  const std::scoped_lock lock(mutex_);
  if (!is_draining_.exchange(true) && !entries_.empty())
    spdlog::info("Finishing {} requests before stopping; a second signal stops at once", entries_.size());
  return entries_.empty();
}

void Activity::throw_if_draining() const {
  if (is_draining_) throw shutting_down();
}

std::jthread start_status_line(const Engine& engine) {
  return std::jthread([&engine, before = engine.stats()](const std::stop_token& stop) mutable {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    for (bool is_last = false; !is_last;) {
      const Clock::time_point start = Clock::now();
      is_last = stopped.wait_for(lock, stop, kStatusInterval, [&] { return stop.stop_requested(); });
      const EngineStats now = engine.stats();
      log_status(before, now, std::chrono::duration<double>(Clock::now() - start).count(),
                 engine.limits().memory.pages);
      before = now;
    }
  });
}

// It counts its own looks, so the time that the process was suspended for does not count.
std::jthread start_watchdog(const Engine& engine, double seconds) {
  return std::jthread([&engine, seconds](const std::stop_token& stop) {
    constexpr int kLooks = 4;
    const std::chrono::duration<double> interval(std::min(seconds, 1e9) / kLooks);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    int64_t computed = 0;
    for (int stalled = 0; stalled <= kLooks;) {
      if (stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) return;
      const EngineStats now = engine.stats();
      stalled = now.load.running + now.load.queued > 0 && now.tokens.computed == computed ? stalled + 1 : 0;
      computed = now.tokens.computed;
    }
    spdlog::critical("a step has not ended in {} s, which is --watchdog-timeout; exiting", seconds);
    std::_Exit(1);
  });
}

}  // namespace krait
