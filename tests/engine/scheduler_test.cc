#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <deque>

namespace krait {
namespace {

class SchedulerTest : public testing::Test {
 protected:
  void resize(int slots, int pages, int max_step_tokens = 512) {
    scheduler_ = Scheduler({.max_step_tokens = max_step_tokens, .slots = slots, .pages = pages});
  }

  Sequence& add(int prompt_length) {
    scheduler_.add(sequences_.emplace_back(Sequence{.length = prompt_length}));
    return sequences_.back();
  }

  // Each sequence that was read to its end draws a token. Returns the tokens in the step.
  int step() {
    int tokens = 0;
    for (const Chunk& chunk : scheduler_.next_step()) {
      tokens += chunk.token_count;
      if (chunk.sequence->pending() == 0) ++chunk.sequence->length;
    }
    return tokens;
  }

  Scheduler scheduler_{{.max_step_tokens = 512, .slots = 8, .pages = 1000}};
  std::deque<Sequence> sequences_;
};

TEST_F(SchedulerTest, PromptAloneFillsTheStep) {
  add(1100);
  EXPECT_EQ(step(), 512);
  EXPECT_EQ(step(), 512);
  EXPECT_EQ(step(), 76);
  EXPECT_EQ(step(), 1);
}

TEST_F(SchedulerTest, StreamGainsATokenInEachShortStepOfALongPrompt) {
  const Sequence& stream = add(10);
  step();
  const Sequence& prompt = add(20 * kSharedPrefillTokens);
  for (int steps = 1; steps <= 20; ++steps) {
    EXPECT_EQ(step(), 1 + kSharedPrefillTokens);
    EXPECT_EQ(stream.length, 11 + steps);
  }
  EXPECT_EQ(prompt.pending(), 1);
}

TEST_F(SchedulerTest, ShortPromptOvertakesALongOneInAShortStep) {
  add(10000);
  step();
  const Sequence& short_prompt = add(20);
  EXPECT_EQ(step(), kSharedPrefillTokens);
  EXPECT_EQ(short_prompt.length, 21);
}

TEST_F(SchedulerTest, ShortPromptsDoNotStarveALongOne) {
  const Sequence& long_prompt = add(10 * 512);
  for (int steps = 0; steps < 20; ++steps) {
    Sequence& rival = add(kSharedPrefillTokens);
    step();
    scheduler_.remove(rival);
  }
  EXPECT_GT(long_prompt.length, 10 * 512);
}

TEST_F(SchedulerTest, LendsTheLowestFreeSlotAndPages) {
  Sequence& first = add(40);
  Sequence& second = add(10);
  add(10);
  step();
  scheduler_.remove(first);
  scheduler_.remove(second);
  const Sequence& next = add(100);
  step();
  EXPECT_EQ(next.slot, 0);
  EXPECT_EQ(next.pages, (std::vector<int32_t>{0, 1, 2, 4}));
}

TEST_F(SchedulerTest, YoungestYieldsItsPagesAndReturnsFirst) {
  resize(/*slots=*/2, /*pages=*/4);
  Sequence& oldest = add(30);
  const Sequence& youngest = add(30);
  const Sequence& queued = add(5);
  while (oldest.length < 70) step();
  EXPECT_EQ(oldest.preemptions, 0);
  EXPECT_EQ(youngest.preemptions, 1);
  EXPECT_EQ(queued.computed, 0);
  scheduler_.remove(oldest);
  EXPECT_EQ(step(), 65);
  EXPECT_EQ(youngest.length, 66);
}

TEST_F(SchedulerTest, RunsNoMoreSequencesThanAStepHasRows) {
  resize(/*slots=*/8, /*pages=*/100, /*max_step_tokens=*/2);
  for (int i = 0; i < 5; ++i) add(1);
  EXPECT_EQ(step(), 2);
  EXPECT_EQ(scheduler_.load().queued, 3);
}

}  // namespace
}  // namespace krait
