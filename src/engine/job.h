#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/output.h"

namespace krait {

enum class Delivery : uint8_t {
  kWhenFinished,  // the reader sleeps until all outputs have finished, or one has failed
  kEachToken,
};

// Carries a job's outputs from the engine's thread to the reader's.
class Channel {
 public:
  Channel(size_t outputs, Delivery delivery)
      : delivery_(delivery), aborted_(outputs), unread_(outputs), unfinished_(outputs) {}

  // The engine's side. Takes the contents of `news` if they are due, and tells whether to wake the reader.
  bool offer(size_t index, Output& news);
  void wake() { woken_.notify_one(); }
  bool is_abandoned() const { return abandoned_.load(std::memory_order_relaxed); }
  bool is_aborted(size_t index) const { return aborted_[index].load(std::memory_order_relaxed); }

 private:
  friend class Job;

  const Delivery delivery_;
  std::atomic<bool> abandoned_ = false;
  std::vector<std::atomic<bool>> aborted_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::vector<Output> unread_;
  size_t unfinished_;
  bool reader_is_due_ = false;
};

// Submitted requests, as their one reader sees them. Destroying it cancels whatever has not finished.
class Job {
 public:
  explicit Job(std::shared_ptr<Channel> channel);
  Job(Job&&) = default;
  ~Job();

  // Brings `outputs` up to date, after sleeping until there is news or `patience` has passed.
  void wait(Clock::duration patience);

  // Ends one output after the step in progress, with what it has by then. Any thread may call this.
  void abort(size_t index) const { channel_->aborted_[index] = true; }

  // Each request's choices, in order.
  std::span<const Output> outputs() const { return outputs_; }
  bool finished() const { return finished_; }

 private:
  std::shared_ptr<Channel> channel_;
  std::vector<Output> outputs_;
  bool finished_ = false;
};

}  // namespace krait
