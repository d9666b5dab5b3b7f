#include "engine/batcher.h"

#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <filesystem>
#include <list>
#include <thread>

#include "engine/fake_runner.h"
#include "engine/small_vocabulary.h"
#include "support/dice.h"

namespace krait {
namespace {

using enum Finish::Reason;

constexpr RunnerLimits kRoomy = {.vocab_size = kVocabSize,
                                 .context_length = 320,
                                 .max_step_tokens = 128,
                                 .slots = 1,
                                 .memory = {.pages = 10, .snapshot_pages = 1}};

GenerationContext context_for(const RunnerLimits& limits) {
  return {.limits = limits, .tokenizer = small_tokenizer(), .eos_tokens = {kEos}};
}

Output run_alone(const Request& request, std::vector<TokenId> script = {}) {
  FakeRunner runner(kRoomy);
  runner.script = std::move(script);
  const GenerationContext context = context_for(kRoomy);
  Generation generation(std::make_shared<const Request>(request), /*seed=*/7, context);
  Batcher batcher(runner, {.enabled = false});
  batcher.add(generation);
  while (!generation.output().finished()) batcher.step();
  return generation.output();
}

Output run_script(SamplingParams sampling, std::vector<TokenId> script) {
  return run_alone({.prompt = {kA}, .sampling = std::move(sampling)}, std::move(script));
}

std::string describe(const Output& output) {
  std::string text =
      fmt::format("{} {} {}", output.text, static_cast<int>(output.finish.reason), output.finish.detail);
  if (output.failed()) return text;
  for (const std::vector<OutputToken>* tokens : {&output.prompt, &output.tokens}) {
    for (const OutputToken& token : *tokens) {
      text += fmt::format("\n{} {} {}", token.id, token.logprob, token.text_end);
      for (const TokenLogprob& other : token.top) text += fmt::format(" {}={}", other.token, other.logprob);
      for (const TokenLogprob& other : token.named) text += fmt::format(" {}", other.logprob);
    }
  }
  return text;
}

// Most start like an earlier sequence, or go on from it.
Request random_request(Dice& dice, const std::vector<std::vector<TokenId>>& earlier) {
  Request request{.cache_salt = dice.one_in(6) ? "other" : ""};
  if (!earlier.empty() && !dice.one_in(4)) {
    request.prompt = earlier[dice.between(0, static_cast<int>(earlier.size()) - 1)];
    if (dice.one_in(2)) request.prompt.resize(dice.between(1, static_cast<int>(request.prompt.size())));
  }
  for (int added = dice.between(request.prompt.empty() ? 1 : 0, dice.one_in(3) ? 250 : 20); added > 0;
       --added)
    request.prompt.push_back(dice.between(0, kVocabSize - 1));
  request.prompt.resize(std::min<size_t>(request.prompt.size(), kRoomy.context_length - 1));
  if (dice.one_in(2))
    request.landmarks = {{dice.between(0, static_cast<int>(request.prompt.size())), SnapshotRole::kTurn}};
  request.sampling = {.filter = {.temperature = dice.one_in(2) ? 0.F : 1.F},
                      .frequency_penalty = dice.one_in(2) ? 0.1F : 0.F,
                      .max_new_tokens = dice.one_in(8) ? 0 : dice.between(1, dice.one_in(4) ? 200 : 30),
                      .stop_strings = {dice.one_in(3) ? "bcab" : ""},
                      .ignore_eos = !dice.one_in(4)};
  if (dice.one_in(3)) {
    request.logprobs = {.prompt_start = dice.between(0, static_cast<int>(request.prompt.size())),
                        .top = dice.between(0, 3),
                        .named = {kB}};
  }
  return request;
}

struct CrowdCounts {
  int64_t preemptions = 0;
  int64_t reused = 0;
  int64_t evicted = 0;
  int64_t accepted = 0;
  int64_t files_read = 0;
};

// Each seed is a kind of model, a memory that is nearly or quite too small, a cache and a drafter.
void run_crowd(int seed, CrowdCounts& counts) {
  using enum SpeculationAlgorithm;
  Dice dice(seed);
  RunnerLimits limits = kRoomy;
  limits.max_step_tokens = dice.between(1, dice.one_in(6) ? 8 : 200);
  limits.slots = dice.between(1, 5);
  limits.memory.snapshot_pages = dice.between(0, 3);
  limits.memory.has_kv = limits.memory.snapshot_pages == 0 || !dice.one_in(4);
  limits.memory.pages += dice.one_in(2) ? 0 : dice.between(0, 40);
  const SpeculationAlgorithm algorithm = std::array{kNone, kNgram, kStandalone}[dice.between(0, 2)];
  if (algorithm != kNone) limits.rollback = dice.between(1, FakeRunner::kMaxRollback);
  CacheOptions cache{.enabled = !dice.one_in(8), .interval = dice.between(3, 120)};
  const bool has_state = limits.memory.snapshot_pages > 0;
  if (dice.one_in(4)) cache.max_states = (has_state ? limits.slots : 1) + dice.between(0, 3);
  if (dice.one_in(4)) cache.max_states_per_path = dice.between(1, 3);
  const std::filesystem::path folder = fmt::format("{}/krait-crowd-{}", testing::TempDir(), getpid());
  std::filesystem::remove_all(folder);
  if (dice.one_in(6)) cache.disk = {folder, dice.between(1000, 200000)};

  FakeRunner runner(limits);
  const GenerationContext context = context_for(limits);
  Batcher batcher(runner, cache, make_drafter(algorithm, runner), /*adaptive=*/dice.one_in(3));
  std::list<std::pair<Request, Generation>> active;
  std::vector<std::vector<TokenId>> earlier;
  for (int to_come = 12; to_come > 0 || !active.empty();) {
    if (to_come > 0 && (active.empty() || dice.one_in(4))) {
      Request request = random_request(dice, earlier);
      // Short prompts that all start, and then outgrow the memory together.
      if (seed % 8 == 0 && !request.logprobs) {
        request.prompt.resize(std::min<size_t>(request.prompt.size(), 40));
        request.sampling.max_new_tokens = 170;
      }
      earlier.push_back(request.prompt);
      batcher.add(
          active.emplace_back(request, Generation(std::make_shared<const Request>(request), 7, context))
              .second);
      --to_come;
    }
    batcher.step();
    // So that what is found on disk does not depend on the disk's speed.
    while (batcher.cache().disk_stats().unwritten_bytes > 0)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    if (dice.one_in(500)) batcher.cache().flush();
    EXPECT_LE(batcher.cache().stats().snapshots + (has_state ? batcher.load().running : 0), cache.max_states);
    active.remove_if([&](auto& entry) {
      auto& [request, generation] = entry;
      if (generation.output().finished()) {
        EXPECT_EQ(describe(generation.output()), describe(run_alone(request)));
        earlier.emplace_back(generation.tokens.begin(), generation.tokens.end());
      } else if (!dice.one_in(300)) {
        return false;
      }
      counts.preemptions += generation.preemptions;
      counts.reused += generation.output().cached_tokens;
      counts.accepted += generation.output().drafts.accepted;
      batcher.remove(generation);
      return true;
    });
  }
  counts.evicted += batcher.cache().stats().evicted_snapshots;
  counts.files_read += batcher.cache().disk_stats().files_read;
  EXPECT_EQ(batcher.load().running + batcher.load().queued + batcher.load().used_pages, 0);
  batcher.cache().flush();
  EXPECT_EQ(batcher.cache().pages().used() + batcher.cache().stats().snapshots, 0);
  std::filesystem::remove_all(folder);
}

TEST(Batcher, EachOfAStaggeredCrowdEqualsItsColdSoloRun) {
  spdlog::set_level(spdlog::level::err);
  CrowdCounts counts;
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    run_crowd(seed, counts);
  }
  EXPECT_GT(counts.preemptions, 20);
  EXPECT_GT(counts.reused, 20000);
  EXPECT_GT(counts.evicted, 1000);
  EXPECT_GT(counts.accepted, 5000);
  EXPECT_GT(counts.files_read, 5);
}

TEST(Generation, ScoresEachTokenGivenThoseBeforeIt) {
  std::vector<TokenId> tokens = {kA, kB, kC, kAb, kA};
  const Output output = run_alone({.prompt = tokens,
                                   .sampling = {.max_new_tokens = 3, .ignore_eos = true},
                                   .logprobs = {{.prompt_start = 1, .top = 100, .named = {kC}}}});
  std::vector<OutputToken> scored = output.prompt;
  scored.append_range(output.tokens);
  for (const OutputToken& token : output.tokens) tokens.push_back(token.id);
  ASSERT_EQ(scored.size(), 6);
  for (size_t i = 0; i < scored.size(); ++i) {
    const auto history = std::span(tokens).first(i + 2);
    EXPECT_EQ(scored[i].id, tokens[i + 2]);
    EXPECT_EQ(scored[i].logprob, FakeRunner::logprob(history, scored[i].id));
    EXPECT_EQ(scored[i].named.at(0).logprob, FakeRunner::logprob(history, kC));
    EXPECT_EQ(scored[i].top.size(), kVocabSize);
  }
}

TEST(Generation, EndsWithTheContext) {
  const Output output =
      run_alone({.prompt = std::vector<TokenId>(312, kA), .sampling = {.ignore_eos = true}});
  EXPECT_EQ(output.tokens.size(), 8);
  EXPECT_EQ(output.finish.reason, kLength);
}

TEST(Generation, FailsWhereLogitsAreNotFinite) {
  EXPECT_TRUE(run_alone({.prompt = {FakeRunner::kPoison, kA}}).failed());
}

TEST(Generation, CountsAStopTokenAndLeavesItOutOfTheText) {
  const Output output = run_script({.max_new_tokens = 3, .stop_tokens = {kC}}, {kA, kB, kC});
  EXPECT_EQ(output.text, "ab");
  EXPECT_EQ(ids_of(output), (std::vector<TokenId>{kA, kB, kC}));
  EXPECT_EQ(output.finish.reason, kStopToken);
  EXPECT_EQ(run_script({.stop_tokens = {kC}, .keep_stop_text = true}, {kA, kB, kC}).text, "abc");
}

TEST(Generation, IgnoresEosButNotTheRequestsOwnStopTokens) {
  EXPECT_EQ(run_script({}, {kA, kEos, kB, kC}).tokens.size(), 2);
  EXPECT_EQ(run_script({.stop_tokens = {kC}, .ignore_eos = true}, {kA, kEos, kB, kC}).text, "ab");
}

TEST(Generation, HoldsAStopStringBackAcrossTokens) {
  const Output output = run_script({.stop_strings = {"abbc"}}, {kC, kAb, kC, kAb, kBca, kA});
  EXPECT_EQ(output.text, "cabc");
  EXPECT_EQ(output.finish.detail, "abbc");
  std::vector<size_t> ends;
  std::ranges::transform(output.tokens, std::back_inserter(ends), &OutputToken::text_end);
  EXPECT_EQ(ends, (std::vector<size_t>{1, 1, 4, 4, 4}));
}

TEST(Generation, ReleasesHeldTextAtTheEnd) {
  EXPECT_EQ(run_script({.max_new_tokens = 2, .stop_strings = {"abc"}}, {kA, kB}).text, "ab");
  EXPECT_EQ(run_script({.stop_strings = {"abc"}}, {kAb, kEos}).text, "ab");
}

TEST(Generation, StopsAtAStringThatSpellsASpecialToken) {
  for (const bool skip : {true, false}) {
    const Output output = run_script({.stop_strings = {"<turn>"}, .skip_special_tokens = skip}, {kA, kTurn});
    EXPECT_EQ(output.text, "a");
    EXPECT_EQ(output.finish.reason, kStopString);
  }
}

TEST(Generation, NeverSplitsACharacter) {
  const Output output = run_script({.max_new_tokens = 3}, {kLead, kTrail, kLead});
  EXPECT_EQ(output.text, "é\uFFFD");
  EXPECT_EQ(output.tokens.at(0).text_end, 0);
  EXPECT_EQ(output.tokens.at(1).text_end, 2);
}

TEST(Generation, DrawsNoStopTokenBeforeTheLeastLength) {
  const Output output =
      run_alone({.prompt = {kA}, .sampling = {.logit_bias = {{kEos, 100}}, .min_new_tokens = 5}});
  EXPECT_EQ(output.tokens.size(), 6);
  EXPECT_EQ(output.finish.reason, kStopToken);
}

TEST(LogitAdjuster, MergesPenaltiesAndBiasesForEachToken) {
  const SamplingParams sampling{.presence_penalty = 0.5F,
                                .frequency_penalty = 0.25F,
                                .repetition_penalty = 1.5F,
                                .logit_bias = {{9, 2}, {3, 4}}};
  LogitAdjuster adjuster(sampling, {});
  for (const TokenId token : {5, 3, 5, 5}) adjuster.count_output(token);
  std::string text;
  for (const auto& [token, penalty, bias] : adjuster.adjustments()) {
    text += fmt::format("{}: {} {}; ", token, penalty, bias);
  }
  EXPECT_EQ(text, "3: 1.5 3.25; 5: 1.5 -1.25; 9: 1 2; ");
}

// The oracle searches every prefix of the text for a stop.
TEST(StopStrings, FindsTheFirstStopWhereverTheTextIsCut) {
  Dice dice(1);
  const auto word = [&](int length) {
    std::string text(length, 'a');
    for (char& letter : text) letter = dice.one_in(3) ? 'b' : 'a';
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {word(dice.between(5, 8)), word(dice.between(1, 4))};
    const std::string text = word(20);
    std::string expected = text;
    for (size_t end = 1; end <= text.size() && expected == text; ++end) {
      const auto stop =
          std::ranges::find_if(stops, [&](auto& each) { return text.substr(0, end).ends_with(each); });
      if (stop != stops.end()) expected = text.substr(0, end - stop->size());
    }

    StopStrings search(stops, /*keep_stop_text=*/false);
    std::string settled;
    bool stopped = false;
    for (size_t at = 0, size = 0; at < text.size() && !stopped; at += size) {
      size = dice.between(0, 4);
      stopped = !search.push(text.substr(at, size), settled).empty();
    }
    search.finish(settled);
    ASSERT_EQ(settled, expected) << text << " " << stops[0] << " " << stops[1];
  }
}

}  // namespace
}  // namespace krait
