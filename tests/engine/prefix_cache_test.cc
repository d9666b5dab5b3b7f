#include <gtest/gtest.h>

#include <list>
#include <map>
#include <set>

#include "engine/batcher.h"
#include "engine/fake_runner.h"
#include "engine/small_vocabulary.h"
#include "support/dice.h"

namespace krait {
namespace {

using Tokens = std::vector<TokenId>;

Tokens operator+(Tokens first, const Tokens& second) {
  first.append_range(second);
  return first;
}

Tokens head(const Tokens& tokens, int count) { return {tokens.begin(), tokens.begin() + count}; }

// The model is the set of prefixes that were kept. The runner checks that each hit's pages and state are its
// own.
void check_against_model(int seed) {
  Dice dice(seed);
  const bool is_roomy = dice.one_in(2);
  const RunnerLimits limits{
      .context_length = 400,
      .max_step_tokens = 400,
      .slots = 3,
      .memory = {.pages = is_roomy ? 5000 : dice.between(40, 60), .snapshot_pages = dice.between(0, 3)}};
  const bool has_state = limits.memory.snapshot_pages > 0;
  FakeRunner runner(limits);
  PrefixCache cache(limits.memory, runner, {});
  std::set<std::pair<std::string, Tokens>> kept;
  struct Live {
    std::string salt;
    Tokens tokens;
    int computed = -1;
    std::vector<int32_t> pages;
  };
  std::vector<Live> slots(limits.slots);

  for (int operation = 0; operation < 150; ++operation) {
    const int slot = dice.between(0, limits.slots - 1);
    Live& live = slots[slot];
    if (dice.one_in(100)) {
      cache.flush();
      kept.clear();
    } else if (live.computed < 0) {
      live.salt = dice.one_in(5) ? "b" : "a";
      live.tokens = slots[dice.between(0, limits.slots - 1)].tokens;
      live.tokens.resize(dice.between(0, std::min<int>(live.tokens.size(), 300)));
      for (int added = dice.between(1, 100); added > 0; --added) live.tokens.push_back(dice.between(2, 3));
      const int most = static_cast<int>(live.tokens.size()) - 1;
      std::set<int> possible = {0};
      for (const auto& [salt, tokens] : kept) {
        const int common = std::min(common_length(tokens, live.tokens), most);
        if (salt == live.salt && (!has_state || common == std::ssize(tokens))) possible.insert(common);
      }
      const Prefix prefix{live.tokens, live.salt};
      live.computed = cache.start(prefix, most, cache.find(prefix, most), {}, slot, live.pages);
      ASSERT_TRUE(is_roomy ? live.computed == *possible.rbegin() : live.computed <= *possible.rbegin());
      ASSERT_TRUE(!has_state || possible.contains(live.computed));
    } else if (live.computed == std::ssize(live.tokens) || dice.one_in(10)) {
      cache.stop();
      cache.release(live.pages);
      live.computed = -1;
    } else {
      const int count = dice.between(1, static_cast<int>(live.tokens.size()) - live.computed);
      const SequenceStep run{live.computed, count, slot, live.computed == 0, live.pages};
      runner.run({std::span(live.tokens).subspan(live.computed, count), {&run, 1}}, {}, {});
      live.computed += count;
      cache.keep(Prefix{live.tokens, live.salt}.first(live.computed),
                 static_cast<SnapshotRole>(dice.between(0, 2)), slot, live.pages);
      kept.emplace(live.salt, head(live.tokens, live.computed));
    }
    std::set<int32_t> held;
    for (const Live& each : slots) held.insert(each.pages.begin(), each.pages.end());
    ASSERT_EQ(cache.pages().held_by_sequences(), held.size());
    if (is_roomy && has_state) {
      ASSERT_EQ(cache.stats().snapshots, kept.size());
    }
  }
  // Evicting, not flushing, must give everything back.
  for (Live& live : slots) cache.release(live.pages);
  cache.grow(slots[0].pages, limits.memory.pages * kPageTokens);
  EXPECT_EQ(std::set(slots[0].pages.begin(), slots[0].pages.end()).size(), limits.memory.pages);
  EXPECT_EQ(cache.stats().snapshots + cache.stats().pages, 0);
}

TEST(PrefixCache, AgreesWithAModelAndLeaksNothing) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    check_against_model(seed);
  }
}

// A snapshot is 50 pages, as for Qwen3.5-0.8B.
class Reuse : public testing::Test {
 protected:
  static constexpr int kSnapshotPages = 50;

  void SetUp() override { resize(20000); }

  void resize(int pages, const CacheOptions& options = {}, int slots = 16) {
    context_.limits = {.vocab_size = kVocabSize,
                       .context_length = std::min(pages * kPageTokens, 50000),
                       .max_step_tokens = 512,
                       .slots = slots,
                       .memory = {.pages = pages, .snapshot_pages = kSnapshotPages}};
    batcher_.reset();
    batcher_.emplace(runner_.emplace(context_.limits), options);
  }

  Tokens text(int length) {
    Tokens tokens(length);
    for (TokenId& token : tokens) token = dice_.between(2, 1000);
    return tokens;
  }

  Generation& add(const Tokens& prompt, int new_tokens = 4, const std::string& salt = "") {
    const Request request{prompt, {.max_new_tokens = new_tokens, .ignore_eos = true}, {}, salt};
    batcher_->add(active_.emplace_back(std::make_shared<const Request>(request), 1, context_));
    return active_.back();
  }

  void finish_all() {
    while (batcher_->load().running + batcher_->load().queued > 0) {
      batcher_->step();
      for (Generation& generation : active_) {
        if (generation.output().finished() && generation.slot != Sequence::kNoSlot)
          batcher_->remove(generation);
      }
    }
  }

  // Returns the prompt's tokens that were computed, and leaves the whole sequence in `last_`.
  int ask(const Tokens& prompt, int new_tokens = 4, const std::string& salt = "") {
    const int64_t before = batcher_->counts().computed;
    Generation& generation = add(prompt, new_tokens, salt);
    finish_all();
    EXPECT_TRUE(generation.output().succeeded());
    last_.assign(generation.tokens.begin(), generation.tokens.end());
    const int computed = static_cast<int>(prompt.size()) - generation.output().cached_tokens;
    EXPECT_EQ(batcher_->counts().computed - before, computed + new_tokens - 1);
    active_.clear();
    return computed;
  }

  Dice dice_{1};
  GenerationContext context_{.tokenizer = small_tokenizer()};
  std::optional<FakeRunner> runner_;
  std::optional<Batcher> batcher_;
  std::list<Generation> active_;
  Tokens last_;
};

TEST_F(Reuse, ANextTurnComputesOneOldToken) {
  ask(text(700), 300);
  for (int turn = 0; turn < 5; ++turn) EXPECT_EQ(ask(last_ + text(50), 40), 51);
}

TEST_F(Reuse, ARepeatedPromptComputesAtMost32) {
  for (const int length : {1, 2, 32, 33, 34, 255, 256, 257, 272, 273, 288, 289, 5000}) {
    const Tokens prompt = text(length);
    ask(prompt);
    EXPECT_LE(ask(prompt), 32);
    EXPECT_EQ(ask(prompt), 1);
  }
}

TEST_F(Reuse, AFirstForkComputesUnder256AgainAndASecondNone) {
  const Tokens whole = text(3000);
  ask(whole);
  for (const int shared : {5, 255, 256, 257, 1400, 2700, 2992}) {
    EXPECT_LT(ask(head(whole, shared) + text(100)), 100 + (shared > 2990 ? 32 : 256));
    EXPECT_EQ(ask(head(whole, shared) + text(100)), 100);
  }
}

TEST_F(Reuse, AnEditWithinALongReplyComputesUnder256Again) {
  ask(text(100), 1000);
  EXPECT_LT(ask(head(last_, 900) + text(10)), 10 + 256);
}

TEST_F(Reuse, EightChatsComputeNearlyTheLeastPossible) {
  const Tokens system = text(1500);
  std::vector<Tokens> chats(8, system);
  int computed = 0;
  for (int turn = 0; turn < 3 * 8; ++turn) {
    computed += ask(chats[turn % 8] + text(64), 16);
    chats[turn % 8] = last_;
  }
  EXPECT_LE(computed, 1.1 * (1500 + 24 * 64 + 16));
}

TEST_F(Reuse, EveryChatKeepsItsResumePointUnderPressure) {
  for (const bool by_count : {true, false}) {
    resize(by_count ? 20000 : 20 * kSnapshotPages + 8 * 125, {.max_states = by_count ? 20 : INT_MAX});
    std::vector<Tokens> chats(8);
    for (int turn = 0; turn < 6 * 8; ++turn) {
      const int added = dice_.between(40, 600);
      EXPECT_EQ(ask(chats[turn % 8] + text(added), 20), added + (turn < 8 ? 0 : 1));
      chats[turn % 8] = last_;
    }
    EXPECT_GT(batcher_->cache().stats().evicted_snapshots, 50);
  }
}

TEST_F(Reuse, IntervalSnapshotsAreThinnedEvenly) {
  resize(20000, {.max_states = 12});
  const Tokens whole = text(16000);
  ask(whole);
  for (int shared = 1000; shared < 16000; shared += 1000) {
    const Tokens start = head(whole, shared);
    EXPECT_GT(batcher_->cache().find({start}, shared).length, shared - 3 * 16000 / 10);
  }
}

TEST_F(Reuse, APathHoldsNoMoreSnapshotsThanItsLimit) {
  resize(20000, {.max_states_per_path = 2});
  ask(text(3000));
  EXPECT_EQ(ask(last_ + text(300)), 301);
  EXPECT_EQ(batcher_->cache().stats().snapshots, 2);
}

TEST_F(Reuse, ConcurrentRequestsComputeTheirPrefixOnce) {
  const Tokens shared = text(1000);
  for (int i = 0; i < 8; ++i) add(shared + text(40), 1);
  finish_all();
  EXPECT_EQ(batcher_->counts().computed, 1000 + 8 * 40);
}

TEST_F(Reuse, TenantsShareNothing) {
  const Tokens prompt = text(100);
  ask(prompt, 4, "a");
  EXPECT_EQ(ask(prompt, 4, "b"), 100);
  EXPECT_EQ(ask(prompt), 100);
  EXPECT_LT(ask(prompt, 4, "a"), 32);
}

TEST_F(Reuse, ARetryResumesWhereTheCancelledRequestStopped) {
  resize(20000, {}, /*slots=*/1);
  const Tokens prompt = text(3000);
  for (int retry = 0, reached = 0; retry < 50; ++retry) {
    Generation& generation = add(prompt, 100);
    batcher_->step();
    if (reached < 3000) {
      EXPECT_EQ(generation.reused, reached);
    }
    reached = generation.computed;
    batcher_->remove(generation);
  }
  EXPECT_EQ(batcher_->load().running + batcher_->load().used_pages, 0);
  EXPECT_EQ(ask(prompt), 1);
}

TEST_F(Reuse, TheSmallestPoolSkipsSnapshotsAndFinishesAll) {
  resize(64);
  for (int i = 0; i < 16; ++i) add(text(1900), 50);
  finish_all();
  for (Generation& generation : active_) EXPECT_EQ(generation.output().tokens.size(), 50);
  EXPECT_GT(batcher_->cache().stats().skipped_snapshots, 16);
}

TEST_F(Reuse, AStateThatIsNotFiniteFailsAloneAndIsNotKept) {
  const Tokens poisoned = Tokens{FakeRunner::kPoison} + text(1000);
  Generation& failing = add(poisoned);
  Generation& neighbour = add(text(20));
  finish_all();
  EXPECT_TRUE(failing.output().failed());
  EXPECT_TRUE(neighbour.output().succeeded());
  EXPECT_EQ(batcher_->cache().find({poisoned}, 1000).path.matched, 0);
}

}  // namespace
}  // namespace krait
