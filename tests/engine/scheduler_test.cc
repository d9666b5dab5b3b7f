#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <deque>

#include "engine/fake_runner.h"

namespace krait {
namespace {

class SchedulerTest : public testing::Test {
 protected:
  void SetUp() override { resize(/*slots=*/8, /*pages=*/1000); }

  void resize(int slots, int pages, int max_step_tokens = 512) {
    const RunnerLimits limits{.max_step_tokens = max_step_tokens, .slots = slots, .memory = {.pages = pages}};
    scheduler_.emplace(limits, cache_.emplace(limits.memory, memory_, CacheOptions{.enabled = false}));
  }

  Sequence& add(int prompt_length) {
    scheduler_->add(sequences_.emplace_back(Sequence{.tokens = std::span(tokens_).first(prompt_length)}));
    return sequences_.back();
  }

  // Each sequence that was read to its end draws a token. Returns the tokens in the step.
  int step() {
    int tokens = 0;
    for (const Chunk& chunk : scheduler_->next_step()) {
      tokens += chunk.token_count;
      scheduler_->complete(chunk, 0);
      Sequence& sequence = *chunk.sequence;
      if (sequence.pending() == 0) sequence.tokens = std::span(tokens_).first(sequence.length() + 1);
    }
    return tokens;
  }

  std::vector<TokenId> tokens_ = std::vector<TokenId>(20000);
  FakeRunner memory_{{}};
  std::optional<PrefixCache> cache_;
  std::optional<Scheduler> scheduler_;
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
    EXPECT_EQ(stream.length(), 11 + steps);
  }
  EXPECT_EQ(prompt.pending(), 1);
}

TEST_F(SchedulerTest, ShortPromptOvertakesALongOneInAShortStep) {
  add(10000);
  step();
  const Sequence& short_prompt = add(20);
  EXPECT_EQ(step(), kSharedPrefillTokens);
  EXPECT_EQ(short_prompt.length(), 21);
}

TEST_F(SchedulerTest, ShortPromptsDoNotStarveALongOne) {
  const Sequence& long_prompt = add(10 * 512);
  for (int steps = 0; steps < 20; ++steps) {
    Sequence& rival = add(kSharedPrefillTokens);
    step();
    scheduler_->remove(rival, true);
  }
  EXPECT_GT(long_prompt.length(), 10 * 512);
}

TEST_F(SchedulerTest, LendsTheLowestFreeSlotAndPages) {
  Sequence& first = add(40);
  Sequence& second = add(10);
  add(10);
  step();
  scheduler_->remove(first, true);
  scheduler_->remove(second, true);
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
  while (oldest.length() < 70) step();
  EXPECT_EQ(oldest.preemptions, 0);
  EXPECT_EQ(youngest.preemptions, 1);
  EXPECT_EQ(queued.computed, 0);
  scheduler_->remove(oldest, true);
  EXPECT_EQ(step(), 65);
  EXPECT_EQ(youngest.length(), 66);
}

TEST_F(SchedulerTest, RunsNoMoreSequencesThanAStepHasRows) {
  resize(/*slots=*/8, /*pages=*/100, /*max_step_tokens=*/2);
  for (int i = 0; i < 5; ++i) add(1);
  EXPECT_EQ(step(), 2);
  EXPECT_EQ(scheduler_->load().queued, 3);
}

}  // namespace
}  // namespace krait
