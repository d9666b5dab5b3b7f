#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/job.h"

namespace krait {

// Wakes the readers of channels. Each costs a system call, during which the device would stand idle, so a
// crowd is left to a thread of its own.
class Waker {
 public:
  // Empties the list.
  void wake(std::vector<std::shared_ptr<Channel>>& channels);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any woken_;
  std::vector<std::shared_ptr<Channel>> waiting_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace krait
