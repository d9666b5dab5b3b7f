#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(GpuSampler);

// More buckets than a block has threads, and every kind of query in one call.
TEST_P(GpuSampler, AnswersAMixedBatchOverALargeVocabulary) {
  if (GetParam() != "cuda") GTEST_SKIP() << "the sampler has one path";
  constexpr int kVocabulary = 263001;
  Values row = normal(kVocabulary);
  row[262900] = 30;
  row[17] = 29.5F;
  Values logits;
  for (int i = 0; i < 4; ++i) logits.append_range(row);
  std::vector<uint32_t> allowed(ceil_div(kVocabulary, 32));
  allowed[5000] = 0b101 << 4;
  const LogitAdjustment adjustments[] = {{160004, 1, -INFINITY}, {17, 1, 50}};
  std::vector<TokenLogprob> top(2);
  const TokenQuery queries[] = {{.filter = {.temperature = 0}, .top = top},
                                {.filter = {.top_p = 0.5F}, .seed = 3},
                                {.adjustments = adjustments, .allowed = allowed},
                                {.given = 5, .wants_logprob = true}};
  TokenLogprob answers[4];
  device_->choose_tokens(make_rows(*device_, 4, kVocabulary, logits), queries, answers);
  const double log_mass = std::log(std::exp(30) + std::exp(29.5));
  EXPECT_EQ(answers[0].token, 262900);
  EXPECT_EQ(top[1].token, 17);
  EXPECT_NEAR(top[1].logprob, 29.5 - log_mass, 1e-5);
  EXPECT_EQ(answers[1].token, 262900);
  EXPECT_EQ(answers[2].token, 160006);
  EXPECT_NEAR(answers[3].logprob, row[5] - log_mass, 1e-5);
}

}  // namespace
}  // namespace krait
