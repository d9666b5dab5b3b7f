#include "engine/constraint.h"

#include <algorithm>
#include <ctime>
#include <exception>

#include "base/arithmetic.h"

namespace krait {
namespace {

// Every other sequence waits while a grammar is matched, and an ambiguous one gets slower with each token. So
// it earns processor time with each mask, and can save up only so much.
constexpr double kSecondsPerMask = 0.05;
constexpr double kMostSavedSeconds = 1;

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

template <class Work>
void Constraint::guard(Work work) {
  if (!fault_.empty()) return;
  const double start = thread_seconds();
  try {
    work();
  } catch (const std::exception& error) {
    fault_ = error.what();
  }
  seconds_left_ -= thread_seconds() - start;
  if (seconds_left_ < 0) fault_ = "it takes too long to match; it may be ambiguous";
}

Constraint::Constraint(const Grammar& grammar, std::span<const TokenId> stop_tokens, int vocab_size)
    : stop_tokens_(stop_tokens), mask_words_(ceil_div(vocab_size, 32)), seconds_left_(kMostSavedSeconds) {
  guard([&] { matcher_ = grammar.start(stop_tokens); });
}

void Constraint::look_ahead(std::span<const TokenId> drafts) {
  masks_.resize(std::max(masks_.size(), (1 + drafts.size()) * mask_words_));
  mask_count_ = 0;
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    seconds_left_ = std::min(seconds_left_ + kSecondsPerMask, kMostSavedSeconds);
    guard([&] {
      const size_t place = mask_count_++;
      const std::span<uint32_t> mask = std::span(masks_).subspan(place * mask_words_, mask_words_);
      matcher_->find_allowed(mask);
      // The draw is then left free, and `advance` refuses it. No draw at all would look like the model's
      // fault.
      const bool is_dead_end = std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
      if (is_dead_end) --mask_count_;
      goes_on = !is_dead_end && place < drafts.size() &&
                std::ranges::count(stop_tokens_, drafts[place]) == 0 && matcher_->advance(drafts[place]);
      if (!goes_on && place > 0) matcher_->go_back(static_cast<int>(place));
    });
  }
}

std::span<const uint32_t> Constraint::allowed(size_t drafts) const {
  if (drafts >= mask_count_) return {};
  return std::span(masks_).subspan(drafts * mask_words_, mask_words_);
}

void Constraint::advance(TokenId token) {
  guard([&] {
    if (!matcher_->advance(token)) fault_ = "no token of the vocabulary can come next";
  });
}

}  // namespace krait
