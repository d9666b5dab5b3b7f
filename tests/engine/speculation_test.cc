#include <gtest/gtest.h>

#include <numeric>

#include "engine/speculation/draft_policy.h"
#include "engine/speculation/draft_vocabulary.h"
#include "engine/speculation/ngram_drafter.h"

namespace krait {
namespace {

using Tokens = std::vector<TokenId>;

Tokens guess(NgramDrafter& drafter, const Tokens& tokens, int count) {
  const Sequence sequence{.tokens = tokens, .slot = 0};
  Proposal proposal{&sequence};
  for (int i = 0; i < count && std::ssize(proposal.tokens) == i; ++i) drafter.extend(std::array{&proposal});
  return proposal.tokens;
}

Tokens guess(const Tokens& tokens, int count) {
  NgramDrafter drafter;
  drafter.start({.slot = 0});
  return guess(drafter, tokens, count);
}

TEST(NgramDrafter, FollowsTheLongestAndThenTheLatestMatch) {
  EXPECT_EQ(guess({1, 2, 3, 4, 5, 9, 2, 3, 6, 7, 1, 2, 3}, 2), (Tokens{4, 5}));
  EXPECT_EQ(guess({2, 3, 4, 5, 9, 2, 3, 6, 7, 1, 2, 3}, 2), (Tokens{6, 7}));
  EXPECT_EQ(guess({7, 1, 2, 1, 2}, 5), (Tokens{1, 2, 1, 2, 1}));
  EXPECT_EQ(guess({1, 2, 3, 2}, 2), Tokens{});
  EXPECT_EQ(guess({1}, 2), Tokens{});
}

TEST(NgramDrafter, KnowsNothingOfTheSlotsLastSequence) {
  NgramDrafter drafter;
  drafter.start({.slot = 0});
  EXPECT_EQ(guess(drafter, {5, 6, 7, 8, 9, 5, 6}, 1), Tokens{7});
  drafter.start({.slot = 0});
  EXPECT_EQ(guess(drafter, {5, 6}, 1), Tokens{});
}

// With each further draft right so often.
int drafts_worth_making(const StepCosts& costs, int sequences, double chance) {
  Prospect prospect{.cost = 1.0 / sequences};
  int count = 0;
  for (; count < 7 && prospect.gains(chance, costs.per_row()); ++count) prospect.add(chance, costs.per_row());
  return count;
}

StepCosts measured(int sequences, double plain_seconds, double row_seconds) {
  StepCosts costs(sequences);
  for (int step = 0; step < 50; ++step)
    costs.count_step(plain_seconds + step % 3 * row_seconds, step % 3, 0, 0);
  return costs;
}

TEST(DraftPolicy, DraftsLessAsAcceptanceFallsAndLoadRises) {
  const StepCosts alone = measured(1, 0.006, 0.0008);
  const StepCosts crowded = measured(32, 0.045, 0.0011);
  EXPECT_EQ(drafts_worth_making(alone, 1, 0.97), 7);
  EXPECT_EQ(drafts_worth_making(alone, 1, 0.5), 2);
  EXPECT_EQ(drafts_worth_making(alone, 1, 0.1), 0);
  EXPECT_EQ(drafts_worth_making(crowded, 32, 0.8), 0);
}

TEST(DraftPolicy, BelievesOutcomesOverConfidence) {
  Acceptance acceptance;
  for (int i = 0; i < 40; ++i) acceptance.count(0.9F, false);
  EXPECT_LT(acceptance.chance(0.9F), 0.1);
  EXPECT_NEAR(acceptance.as_prior().chance(0.9F), acceptance.chance(0.9F), 1e-9);
  EXPECT_GT(acceptance.chance(0.6F), 0.5);
}

TEST(DraftVocabulary, TakesInWhatWasSeenOfLateAndStaysSmall) {
  DraftVocabulary vocabulary(248070);
  Tokens many(100000);
  std::iota(many.begin(), many.end(), 50000);
  vocabulary.see(many);
  vocabulary.see(Tokens{248069});
  EXPECT_LT(vocabulary.size(), 248070 / 5);
  EXPECT_EQ(vocabulary.token_at(1234), 1234);
  EXPECT_EQ(vocabulary.token_at(vocabulary.size() - 1), 248069);
  EXPECT_GT(vocabulary.token_at(32768), 135000);
}

}  // namespace
}  // namespace krait
