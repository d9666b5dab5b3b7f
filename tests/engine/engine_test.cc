#include "engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <semaphore>
#include <set>
#include <thread>

#include "engine/fake_runner.h"
#include "engine/small_vocabulary.h"

namespace krait {
namespace {

using enum Delivery;

Request request_of(int prompt_length, int max_new_tokens) {
  return {.prompt = std::vector<TokenId>(prompt_length, kA),
          .sampling = {.seed = 1, .max_new_tokens = max_new_tokens, .ignore_eos = true}};
}

std::vector<Output> finish(Job job) {
  while (!job.finished()) job.wait(std::chrono::seconds(1));
  return {job.outputs().begin(), job.outputs().end()};
}

class EngineTest : public testing::Test {
 protected:
  Job submit(const Request& request, Delivery delivery = kWhenFinished) {
    return engine_->submit({request}, delivery);
  }

  // From now on each step reports that it has begun, and waits to be let through.
  void hold_steps() {
    runner_.before_step = [this](const Step& /*step*/) {
      begun_.release();
      if (holding_) may_go_.acquire();
    };
  }

  void release_steps() {
    holding_ = false;
    may_go_.release();
  }

  std::counting_semaphore<> begun_{0};
  std::counting_semaphore<> may_go_{0};
  std::atomic<bool> holding_ = true;
  FakeRunner runner_{{.vocab_size = kVocabSize,
                      .context_length = 256,
                      .max_step_tokens = 16,
                      .slots = 2,
                      .memory = {.pages = 8}}};
  std::optional<Engine> engine_{std::in_place, runner_, small_tokenizer(), EngineOptions{.max_queued = 6}};
};

TEST_F(EngineTest, StreamedAndWholeOutputsAgreeOnManyThreads) {
  const Output expected = finish(submit(request_of(40, 120))).at(0);
  std::vector<std::jthread> clients;
  clients.reserve(6);
  for (int client = 0; client < 6; ++client) {
    clients.emplace_back([&, client] {
      for (int round = 0; round < 5; ++round) {
        const Output output =
            finish(submit(request_of(40, 120), client % 2 ? kEachToken : kWhenFinished)).at(0);
        EXPECT_EQ(ids_of(output), ids_of(expected));
        EXPECT_EQ(output.text, expected.text);
      }
    });
  }
  clients.clear();
  const EngineStats stats = engine_->stats();
  EXPECT_EQ(stats.tokens.prompt, 31 * 40);
  EXPECT_EQ(stats.tokens.generated, 31 * 120);
  EXPECT_EQ(stats.load.running + stats.load.queued + stats.load.used_pages, 0);
}

TEST_F(EngineTest, ChoicesDifferAndASeedRepeatsThem) {
  Request request = request_of(3, 30);
  request.sampling.choices = 3;
  const auto draw = [&] {
    std::set<std::vector<TokenId>> choices;
    for (const Output& output : finish(submit(request))) choices.insert(ids_of(output));
    return choices;
  };
  EXPECT_EQ(draw().size(), 3);
  EXPECT_EQ(draw(), draw());
  request.sampling.seed.reset();
  EXPECT_NE(draw(), draw());
}

TEST_F(EngineTest, CancelsInPrefillAndInTheQueueAfterOneStep) {
  hold_steps();
  {
    const Job job = engine_->submit(std::vector(5, request_of(100, 100)), kEachToken);
    begun_.acquire();
  }
  release_steps();
  while (engine_->stats().cancelled < 5) std::this_thread::yield();
  EXPECT_FALSE(begun_.try_acquire());
  EXPECT_EQ(engine_->stats().load.used_pages, 0);
  EXPECT_TRUE(finish(submit(request_of(255, 1))).at(0).succeeded());
}

TEST_F(EngineTest, OnlyAStreamHearsOfATokenBeforeTheEnd) {
  hold_steps();
  Job stream = submit(request_of(1, 50), kEachToken);
  Job whole = submit(request_of(1, 50));
  may_go_.release(3);
  while (stream.outputs()[0].tokens.size() < 3) stream.wait(std::chrono::seconds(1));
  whole.wait({});
  EXPECT_TRUE(whole.outputs()[0].tokens.empty());
  release_steps();
}

TEST_F(EngineTest, RefusesWhatTheQueueCannotHold) {
  hold_steps();
  Job job = engine_->submit(std::vector(8, request_of(1, 1)), kWhenFinished);
  EXPECT_THROW(submit(request_of(1, 1)), Busy);
  release_steps();
  finish(std::move(job));
  EXPECT_NO_THROW(submit(request_of(1, 1)));
}

TEST_F(EngineTest, FailsTheStepThatThrowsAndCarriesOn) {
  runner_.before_step = [](const Step& step) {
    if (step.tokens.size() == 7) throw Error("out of memory");
  };
  EXPECT_EQ(finish(submit(request_of(7, 5))).at(0).finish.detail, "out of memory");
  EXPECT_TRUE(finish(submit(request_of(8, 5))).at(0).succeeded());
}

TEST_F(EngineTest, ADeviceFailureEndsEveryJobAndRefusesMore) {
  runner_.before_step = [](const Step& /*step*/) { throw DeviceFailure("the GPU failed"); };
  for (const Output& output : finish(engine_->submit(std::vector(5, request_of(7, 5)), kEachToken)))
    EXPECT_EQ(output.finish.detail, "the GPU failed");
  EXPECT_THROW(submit(request_of(7, 5)), DeviceFailure);
  EXPECT_THROW(engine_->flush_cache(), DeviceFailure);
}

TEST_F(EngineTest, JobsOutliveTheEngine) {
  Job job = engine_->submit(std::vector(8, request_of(10, 200)), kEachToken);
  engine_.reset();
  for (const Output& output : finish(std::move(job))) EXPECT_TRUE(output.finished());
}

}  // namespace
}  // namespace krait
