#include "engine/job.h"

#include <utility>

namespace krait {

bool Channel::offer(size_t index, Output& news) {
  if (!(delivery_ == Delivery::kEachToken ? news.has_news() : news.finished())) return false;
  const std::scoped_lock lock(mutex_);
  Output& unread = unread_[index];
  unread.absorb(news);
  if (unread.finished()) --unfinished_;
  if (delivery_ == Delivery::kWhenFinished && unfinished_ > 0 && !unread.failed()) return false;
  return !std::exchange(reader_is_due_, true);
}

Job::Job(std::shared_ptr<Channel> channel)
    : channel_(std::move(channel)), outputs_(channel_->unread_.size()) {}

Job::~Job() {
  if (channel_) channel_->abandoned_ = true;
}

void Job::wait(Clock::duration patience) {
  Channel& channel = *channel_;
  std::unique_lock lock(channel.mutex_);
  if (finished_ || !channel.woken_.wait_for(lock, patience, [&] { return channel.reader_is_due_; })) return;
  channel.reader_is_due_ = false;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (channel.unread_[i].has_news()) outputs_[i].absorb(channel.unread_[i]);
  }
  finished_ = channel.unfinished_ == 0;
}

}  // namespace krait
