#include "engine/waker.h"

#include <utility>

namespace krait {

void Waker::wake(std::vector<std::shared_ptr<Channel>>& channels) {
  constexpr size_t kMostWokenAtOnce = 4;
  if (channels.size() <= kMostWokenAtOnce) {
    for (const auto& channel : channels) channel->wake();
  } else {
    {
      const std::scoped_lock lock(mutex_);
      waiting_.append_range(channels);
    }
    woken_.notify_one();
  }
  channels.clear();
}

void Waker::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (woken_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    const auto channels = std::exchange(waiting_, {});
    lock.unlock();
    for (const auto& channel : channels) channel->wake();
    lock.lock();
  }
}

}  // namespace krait
