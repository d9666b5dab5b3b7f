#include <map>
#include <set>

#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Sampler);

TokenLogprob choose(Device& device, const Values& logits, const TokenQuery& query) {
  TokenLogprob answer;
  device.choose_tokens(make_rows(device, 1, static_cast<int>(logits.size()), logits), {&query, 1},
                       {&answer, 1});
  return answer;
}

TEST_P(Sampler, LogprobsAreTheModelsOwn) {
  Values logits = normal(1237, 3);
  logits[1236] = logits[40] = 15;
  const LogitAdjustment adjustments[] = {{40, 1, -INFINITY}, {1236, 4, 0}, {7, 1, 40}};
  const auto ask = [&](Device& device) {
    std::vector<TokenLogprob> entries(23);
    entries[20].token = 40;
    entries[21].token = 1236;
    entries[22] = choose(device, logits,
                         {.filter = {.temperature = 0},
                          .adjustments = adjustments,
                          .wants_logprob = true,
                          .top = std::span(entries).first(20),
                          .scored = std::span(entries).subspan(20, 2)});
    return entries;
  };
  const std::vector<TokenLogprob> actual = ask(*device_);
  const std::vector<TokenLogprob> expected = ask(*reference_);
  EXPECT_EQ(actual[0].token, 40);
  EXPECT_EQ(actual[22].token, 7);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].token, expected[i].token);
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 1e-5);
  }
}

TEST_P(Sampler, GivesNoTokenForLogitsThatAreNotFiniteOrAllBanned) {
  for (const float bad : {NAN, INFINITY}) {
    Values logits = normal(70);
    logits[69] = bad;
    EXPECT_EQ(choose(*device_, logits, {}).token, kNoToken);
  }
  const LogitAdjustment bans[] = {{0, 1, -INFINITY}, {1, 1, -INFINITY}};
  EXPECT_EQ(choose(*device_, {1, 2}, {.adjustments = bans}).token, kNoToken);
  EXPECT_EQ(choose(*device_, {1, 2}, {.adjustments = std::span(bans).last(1)}).token, 0);
}

TEST_P(Sampler, AMaskBansTokensAndLeavesTheirLogprobs) {
  constexpr int kTokens = 1237;
  Values logits = normal(kTokens);
  logits[33] = 30;
  const LogitAdjustment favours[] = {{34, 1, 50}};
  std::vector<uint32_t> allowed((kTokens + 31) / 32);
  allowed.back() = ~0U << kTokens % 32;  // past the vocabulary
  EXPECT_EQ(choose(*device_, logits, {.allowed = allowed}).token, kNoToken);

  const std::set<TokenId> tokens = {0, 15, 16, 31, 32, 63, 700, 1231, 1236};
  for (const TokenId token : tokens) allowed[token / 32] |= 1U << token % 32;
  std::set<TokenId> drawn;
  for (uint32_t draw = 0; draw < 150; ++draw) {
    const TokenQuery query{
        .filter = {.temperature = 20}, .adjustments = favours, .draw = draw, .allowed = allowed};
    drawn.insert(choose(*device_, logits, query).token);
  }
  EXPECT_EQ(drawn, tokens);

  // Top-k counts only the tokens that are allowed.
  logits[700] = 20;
  for (const SamplingFilter& filter : {SamplingFilter{.temperature = 0}, {.top_k = 2}, {.top_p = 0.5F}}) {
    TokenLogprob top;
    const TokenLogprob answer = choose(
        *device_, logits, {.filter = filter, .wants_logprob = true, .top = {&top, 1}, .allowed = allowed});
    EXPECT_EQ(answer.token, 700);
    EXPECT_NEAR(answer.logprob, -10, 1e-3);
    EXPECT_EQ(top.token, 33);
  }
}

TEST_P(Sampler, ExtremeFiltersLeaveTheBestToken) {
  Values logits = normal(900);
  logits[611] = 6;
  for (const SamplingFilter& filter : {SamplingFilter{.temperature = 1e-30F},
                                       {.temperature = 2e-6F},
                                       {.temperature = 50, .top_k = 1},
                                       {.temperature = 50, .top_p = 0},
                                       {.temperature = 50, .min_p = 1}}) {
    for (uint32_t draw = 0; draw < 20; ++draw)
      EXPECT_EQ(choose(*device_, logits, {.filter = filter, .draw = draw}).token, 611);
  }
}

// Two samples, one from each device, tested for coming from the same distribution over the same tokens.
TEST_P(Sampler, DrawsFollowTheFilteredDistribution) {
  if (is_cuda() && GetParam() != "cuda") GTEST_SKIP() << "the sampler has one path";
  constexpr int kDraws = 1500;
  Values logits(530, -40);
  for (int i = 0; i < 12; ++i) logits[i * 48] = static_cast<float>(i * 5 % 12) * 0.25F;
  for (const SamplingFilter& filter : {SamplingFilter{.temperature = 1.3F},
                                       {.top_k = 4},
                                       {.temperature = 0.7F, .top_p = 0.8F},
                                       {.min_p = 0.3F},
                                       {.temperature = 2, .top_k = 7, .top_p = 0.6F, .min_p = 0.1F}}) {
    std::map<TokenId, std::array<double, 2>> counts;
    for (uint32_t draw = 0; draw < kDraws; ++draw) {
      ++counts[choose(*device_, logits, {.filter = filter, .seed = 1, .draw = draw}).token][0];
      ++counts[choose(*reference_, logits, {.filter = filter, .seed = 2, .draw = draw}).token][1];
    }
    double chi_squared = 0;
    for (const auto& [token, count] : counts) {
      EXPECT_GT(count[0] * count[1], 0) << "only one device draws " << token;
      chi_squared += std::pow(count[0] - count[1], 2) / (count[0] + count[1]);
    }
    EXPECT_LT(chi_squared, 31.3);  // p = 0.001 at 11 degrees of freedom
  }
}

}  // namespace
}  // namespace krait
