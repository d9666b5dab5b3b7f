#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "launch/check/fix.h"
#include "launch/rules/resolver.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr std::string_view kAttention =
    "triton fa3 fa4 flashinfer flashmla trtllm_mla cutedsl_mla trtllm_mha flex_attention";
constexpr std::string_view kLinear = "triton flashinfer flashinfer cutedsl flashkda helion";

// Flags and their values in every version. A switch has none.
constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
    {"--attention-backend", kAttention},
    {"--prefill-attention-backend", kAttention},
    {"--decode-attention-backend", kAttention},
    {"--kv-cache-dtype", "bfloat16 fp8_e4m3 fp8_e5m2 mxfp8 nvfp4 fp4_mx_block16"},
    {"--page-size", "0 1 16 48 64 512"},
    {"--chunked-prefill-size", "-1 100 4096"},
    {"--disable-radix-cache", ""},
    {"--disable-overlap-schedule", ""},
    {"--enable-hierarchical-cache", ""},
    {"--enable-page-major-kv-layout", ""},
    {"--enable-unified-memory", ""},
    {"--enable-deterministic-inference", ""},
    {"--disaggregation-mode", "prefill decode"},
    {"--mamba-backend", "triton flashinfer"},
    {"--mamba-ssm-dtype", "float32 float16 bfloat16"},
    {"--enable-mamba-cache-stochastic-rounding", ""},
    {"--mamba-cache-philox-rounds", "-1 5"},
    {"--mamba-radix-cache-strategy", "no_buffer extra_buffer extra_buffer_lazy"},
    {"--mamba-track-interval", "2 96"},
    {"--enable-int8-mamba-checkpoint", ""},
    {"--linear-attn-backend", kLinear},
    {"--linear-attn-decode-backend", kLinear},
    {"--linear-attn-prefill-backend", kLinear},
    {"--linear-attn-verify-backend", "triton flashinfer"},
    {"--enable-linear-replayssm", ""},
    {"--enable-linear-replayssm-spec", ""},
    {"--linear-replayssm-cache-len", "0 6"},
    {"--speculative-algorithm", "NEXTN NGRAM DFLASH"},
    {"--speculative-num-steps", "3"},
    {"--speculative-eagle-topk", "1 4"},
    {"--speculative-num-draft-tokens", "8"},
    {"--pp-size", "2"},
};

class FixProperty : public testing::Test {
 protected:
  template <class Range>
  const auto& pick(const Range& range) {
    return range[random_() % std::size(range)];
  }

  std::vector<std::string> draw_words() {
    std::vector<std::string> words = {"--model-path", "org/model"};
    for (size_t count = 1 + random_() % 10; count > 0; --count) {
      const auto& [flag, values] = pick(kFlags);
      words.emplace_back(flag);
      if (!values.empty()) words.emplace_back(pick(split(values)));
    }
    return words;
  }

  // One model, or none, in up to three places.
  std::vector<Scenario> draw_scenarios() {
    const ModelFacts* model = random_() % 3 == 0 ? nullptr : &pick(typical_models());
    std::vector<Scenario> scenarios;
    for (size_t count = random_() % 4 == 0 ? 3 : 1; count > 0; --count) {
      Target target = pick(named_targets());
      target.cuda = pick(std::array<MajorMinor, 3>{{{12, 6}, {12, 8}, {13, 0}}});
      scenarios.push_back({target, parse_version(pick(kVersionNames)), model});
    }
    return scenarios;
  }

 private:
  std::mt19937 random_{20};
};

// Through the words, as a user who pastes them would find out.
bool passes(std::span<const Word> words, std::span<const Scenario> scenarios) {
  return std::ranges::all_of(scenarios, [&](const Scenario& scenario) {
    const Dialect dialect(scenario.version);
    const Command command = parse_command(words, dialect);
    return !command.error() && launch::passes(given_values(command, {}), scenario);
  });
}

// The fixed command with one flag as it was. Nothing if the fix left that flag alone.
std::optional<std::vector<Word>> undo(std::string_view name, const Command& original, Command fixed) {
  const Argument* before = original.find(name);
  const Argument* after = fixed.find(name);
  if ((before == nullptr) == (after == nullptr) && original.text_of(name) == fixed.text_of(name))
    return std::nullopt;
  fixed.drop(name);
  if (before != nullptr) fixed.arguments.push_back(*before);
  return fixed.words();
}

TEST_F(FixProperty, EveryFixPassesAndNeedsEachOfItsEdits) {
  const Dialect dialect(kNewestVersion);
  int fixes = 0;
  int with_several_edits = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::vector<std::string> words = draw_words();
    const Launch launch{.arguments = to_words(words)};
    const std::vector<Scenario> scenarios = draw_scenarios();
    if (passes(launch.arguments, scenarios)) continue;
    SCOPED_TRACE(testing::PrintToString(words) + " on " + scenarios[0].target.text());

    const std::optional<Fix> fix = fix_for_sglang(launch, scenarios);
    ASSERT_TRUE(fix);
    ASSERT_TRUE(passes(to_words(fix->arguments), scenarios)) << fix->command;
    const Command original = parse_command(launch.arguments, dialect);
    const Command fixed = parse_command(to_words(fix->arguments), dialect);
    size_t edits = 0;
    for (size_t i = 0; i < kSettingCount; ++i) {
      const std::string_view name = info_of(static_cast<Setting>(i)).name;
      if (const std::optional<std::vector<Word>> undone = undo(name, original, fixed)) {
        ++edits;
        EXPECT_FALSE(passes(*undone, scenarios)) << fix->command << " passes without its edit to " << name;
      }
    }
    EXPECT_EQ(edits, fix->edits.size()) << fix->command;
    ++fixes;
    with_several_edits += edits > 1 ? 1 : 0;
  }
  EXPECT_GT(fixes, 1000);
  EXPECT_GT(with_several_edits, 500);
}

}  // namespace
}  // namespace krait::launch
