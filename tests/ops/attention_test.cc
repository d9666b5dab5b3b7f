#include "ops/attention_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Attention);

constexpr StoredAndNew kStoredAndNew[] = {{150, 1}, {1, 40}, {31, 3}};

// The emulator takes seconds to go through every cut of the sequences, so it does that only if `always_cut`.
void expect_match(Device& device, Device& reference, const AttentionLayer& layer, double tolerance,
                  bool always_cut) {
  if (always_cut || !is_emulated(device))
    return expect_agreement(device, reference, layer.bind(), layer.input_width, tolerance);
  EXPECT_LT(relative_error(run_after_storing(device, layer, kStoredAndNew, 0),
                           run_after_storing(reference, layer, kStoredAndNew, 0)),
            tolerance);
}

TEST_P(Attention, AttentionMatchesTheReference) {
  const std::pair<AttentionShape, double> cases[] = {
      {{.heads = 6, .kv_heads = 2, .head_dim = 44, .gated = true, .kv_type = KvType::kF32}, 2e-5},
      {{.heads = 1, .kv_heads = 1, .head_dim = 64, .gated = false, .kv_type = KvType::kF16}, 0.01},
      {{.heads = 4, .kv_heads = 1, .head_dim = 32, .gated = false, .kv_type = KvType::kBF16}, 0.08},
      {{.heads = 10, .kv_heads = 2, .head_dim = 20, .kv_type = KvType::kE4M3}, 0.8},
      {{.heads = 2, .kv_heads = 1, .head_dim = 34, .kv_type = KvType::kE5M2}, 1.6}};
  for (const auto& [shape, tolerance] : cases) {
    const Values norm = normal(shape.head_dim);
    const Values frequencies = normal(shape.gated ? 5 : shape.head_dim / 2);
    expect_match(*device_, *reference_, plain_layer(shape, norm, frequencies), tolerance, shape.heads == 1);
  }
}

// Of an output that has passed through products with bfloat16 operands: the largest error over the root mean
// square.
constexpr double kBfloat16Tolerance = 0.08;

TEST_P(Attention, LatentAttentionMatchesTheReferenceOnBothPaths) {
  const std::tuple<LatentShape, bool, double> cases[] = {
      {{5, 45, 11, 6, 35, true, KvType::kF32}, true, 5e-5},
      {{2, 64, 32, 32, 32, false, KvType::kBF16}, true, 0.08},
      {{1, 20, 40, 3, 8, true, KvType::kE4M3}, false, 0.8}};
  const Values weights = normal(12000);
  for (const auto& [shape, rotated, tolerance] : cases) {
    for (const LatentPath path : {LatentPath::kAbsorbed, LatentPath::kExpanded}) {
      const AttentionLayer layer = latent_layer(shape, rotated, path, weights);
      expect_match(*device_, *reference_, layer,
                   is_exact() ? tolerance : std::max(tolerance, kBfloat16Tolerance), false);
    }
  }
}

// As a draft head has it.
TEST_P(Attention, SeesWhatWasOnlyStoredFromTheFirstPositionOn) {
  const Values weights = normal(2000);
  const LatentShape latent{2, 36, 12, 4, 8, true, KvType::kF32};
  const AttentionLayer layers[] = {plain_layer({4, 2, 24, true, KvType::kF32}, weights, normal(4)),
                                   latent_layer(latent, true, LatentPath::kAbsorbed, weights),
                                   latent_layer(latent, true, LatentPath::kExpanded, weights)};
  for (const AttentionLayer& layer : layers) {
    EXPECT_LT(relative_error(run_after_storing(*device_, layer, kStoredAndNew, 1),
                             run_after_storing(*reference_, layer, kStoredAndNew, 1)),
              is_exact() || !layer.kv.latent ? 5e-5 : kBfloat16Tolerance);
  }
}

TEST_P(Attention, LatentAttentionExpandsOnlyWhereThatIsCheaper) {
  if (is_cuda()) GTEST_SKIP() << "a GPU has other costs";
  const LatentShape shape{2, 128, 64, 8, 64, true, KvType::kBF16};
  const Values weights = normal(256 * 128);
  const int width = shape.heads * shape.query_dim() + shape.cached_dim();
  std::vector<Values> inputs;
  for (const int length : kLengths) inputs.push_back(normal(length * width));
  const auto run = [&](LatentPath path) {
    return run_sequences(*device_, latent_layer(shape, true, path, weights).bind(), inputs, width,
                         [] { return 140; });
  };
  const Values absorbed = run(LatentPath::kAbsorbed);
  Values expected = run(LatentPath::kExpanded);
  // The last 20 tokens of the first sequence, which share their step with an expanded one.
  const int start = 280 * shape.output_width();
  const int end = 300 * shape.output_width();
  ASSERT_FALSE(std::equal(&absorbed[start], &absorbed[end], &expected[start]));
  std::copy(&absorbed[start], &absorbed[end], &expected[start]);
  EXPECT_TRUE(run(LatentPath::kCheaper) == expected);
}

}  // namespace
}  // namespace krait
