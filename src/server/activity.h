#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine.h"

namespace krait {

// The jobs of the requests in progress. Any thread may call it.
class Activity {
 public:
  // A job, listed for as long as this lives.
  class Entry {
   public:
    using Ids = std::function<std::string(size_t output)>;

    // Without `ids`, the job cannot be aborted. Throws once the server is draining.
    Entry(Activity& activity, const std::function<Job()>& submit, Ids ids);
    Entry(const Entry&) = delete;
    ~Entry();

    Job job;

   private:
    friend class Activity;

    // Whoever sees the job in the engine's load can also find it here, since the lock covers both steps.
    Entry(Activity& activity, const std::function<Job()>& submit, Ids ids,
          const std::scoped_lock<std::mutex>& lock);

    Activity& activity_;
    Ids ids_;
    std::list<Entry*>::iterator place_;
  };

  // Ends the outputs with this id, or all that have one, with what they have so far.
  void abort(const std::optional<std::string>& id);

  // Turns new jobs away from now on, and tells whether the last has ended.
  bool drain();
  void throw_if_draining() const;

 private:
  std::mutex mutex_;
  std::list<Entry*> entries_;
  std::atomic<bool> is_draining_ = false;
};

// Logs the engine's load and speed every few seconds while it works, and once more when told to stop.
std::jthread start_status_line(const Engine& engine);

// Ends the process with status 1 if the engine has work and ends no step for so long.
std::jthread start_watchdog(const Engine& engine, double seconds);

}  // namespace krait
