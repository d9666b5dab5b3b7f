// The kernels on tensor cores against the float32 kernel, which the op suite compares with the reference.
// Both read the same codes, so an 8-bit cache hides nothing here.
#include <limits>

#include "base/dtype.h"
#include "ops/attention_fixture.h"

namespace krait {
namespace {

class GpuAttention : public DeviceTest {
 protected:
  // An operand's rounding error has a root mean square of about 0.3 of its type's last place, and `roundings`
  // of them add up in an output.
  void expect_close(const AttentionLayer& layer, std::span<const StoredAndNew> runs, int first_position,
                    int roundings) {
    SCOPED_TRACE(testing::Message() << "type " << static_cast<int>(layer.kv.type) << ", keys of "
                                    << layer.kv.key_dim << ", " << runs.size() << " runs");
    const Values actual = run_after_storing(*device_, layer, runs, first_position);
    const Values expected =
        run_after_storing(*make_test_device("cuda_exact", 1), layer, runs, first_position);
    const double last_place = layer.kv.type == KvType::kF16 && !layer.kv.latent ? 0x1p-10 : 0x1p-7;
    const double tolerance = 0.3 * last_place * std::sqrt(roundings);
    EXPECT_LT(relative_error(actual, expected, /*worst=*/false), tolerance);
    EXPECT_LT(relative_error(actual, expected), 40 * tolerance);
  }

  void expect_close(const AttentionShape& shape, std::span<const StoredAndNew> runs, int first_position) {
    // Scores then have a deviation near 1, and do not magnify their operands' errors.
    Values norm = normal(shape.head_dim, 0.1F);
    for (float& weight : norm) weight += 1;
    const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
    expect_close(plain_layer(shape, norm, normal(8), scale), runs, first_position, 4);
  }

  void expect_close(const LatentShape& shape, LatentPath path, std::span<const StoredAndNew> runs,
                    int first_position) {
    const Values weights = normal(shape.heads * shape.expanded_dim() * shape.latent_dim, 0.3F);
    expect_close(latent_layer(shape, true, path, weights, 0.1F), runs, first_position, 10);
  }

  // What each row comes back as, when it is the value of a sequence of one token.
  Values cached(KvType type, float scale, int width, const Values& rows) {
    const AttentionShape shape{.heads = 1, .kv_heads = 1, .head_dim = width, .kv_type = type};
    const int count = static_cast<int>(rows.size()) / width;
    std::vector<int32_t> pages(count);
    std::vector<SequenceStep> sequences;
    Values input(3 * rows.size());
    for (int row = 0; row < count; ++row) {
      pages[row] = row;
      sequences.push_back({0, 1, row, true, {&pages[row], 1}});
      std::copy_n(&rows[row * width], width, &input[row * shape.input_width() + shape.values_offset()]);
    }
    const std::vector<TokenId> tokens(count);
    device_->begin_step({tokens, sequences});
    const AttentionOp op{.shape = shape,
                         .input = make_rows(*device_, count, shape.input_width(), input),
                         .cache = {allocate_each(*device_, shape.kv().page_bytes(), count), {scale, scale}},
                         .output = make_rows(*device_, count, width)};
    device_->attention(op);
    return values_of(*device_, op.output);
  }
};

INSTANTIATE_TEST_SUITE_P(On, GpuAttention, testing::ValuesIn(test_devices()),
                         [](const auto& set) { return set.param; });

constexpr KvType kTileTypes[] = {KvType::kBF16, KvType::kF16, KvType::kE4M3, KvType::kE5M2};

// Decode, verify and prefill together; and so few queries that more warps share them, with a context that is
// cut.
constexpr StoredAndNew kMixedRuns[] = {{131, 1}, {62, 4}, {1, 37}};
constexpr StoredAndNew kLongRun[] = {{700, 2}};

TEST_P(GpuAttention, EveryHeadSizeAndTypeAgrees) {
  if (is_exact()) GTEST_SKIP();
  const AttentionShape shapes[] = {
      {10, 2, 64, true}, {4, 1, 128, false}, {4, 1, 256, true}, {3, 3, 80, false}};
  for (int turn = 0; turn < 16; ++turn) {
    AttentionShape shape = shapes[turn / 4];
    shape.kv_type = kTileTypes[turn % 4];
    expect_close(shape, kMixedRuns, (turn + turn / 4) % 2);
    if (turn % 5 == 0 || turn == 8 || !is_emulated(*device_)) expect_close(shape, kLongRun, 1);
  }
}

TEST_P(GpuAttention, LatentsOfEveryTypeAgree) {
  if (is_exact()) GTEST_SKIP();
  const StoredAndNew many[] = {{100, 1}, {30, 14}};
  const StoredAndNew few[] = {{330, 2}};
  for (int turn = 0; turn < 4; ++turn) {
    const LatentShape shape{5, 512, 16, 64, 16, turn < 2, kTileTypes[turn]};
    expect_close(shape, LatentPath::kAbsorbed, many, 1 - turn % 2);
    if (turn % 2 == 0 || !is_emulated(*device_)) expect_close(shape, LatentPath::kAbsorbed, few, turn / 2);
  }
  for (const KvType type : {KvType::kF16, KvType::kE4M3})
    expect_close({2, 32, 128, 64, 128, true, type}, LatentPath::kExpanded, kMixedRuns, 1);
}

TEST_P(GpuAttention, RealModelsAgree) {
  if (is_exact() || is_emulated(*device_)) GTEST_SKIP();
  const StoredAndNew runs[] = {{3000, 1}, {700, 300}, {1023, 5}, {0, 1}};
  const std::vector<StoredAndNew> decode(150, {70, 1});
  for (const KvType type : {KvType::kBF16, KvType::kE4M3}) {
    expect_close({16, 2, 256, true, type}, runs, 0);
    expect_close({32, 2, 128, false, type}, runs, 0);
    expect_close({8, 2, 64, false, type}, decode, 0);
  }
  // More rows than go through working memory at once; and an expanded run between absorbed ones.
  const StoredAndNew latent_runs[] = {{200, 1}, {100, 300}, {64, 3}};
  expect_close({128, 512, 16, 64, 16, true, KvType::kE4M3}, LatentPath::kAbsorbed, latent_runs, 0);
  const StoredAndNew long_runs[] = {{200, 1}, {3300, 600}, {64, 3}};
  expect_close({20, 512, 64, 64, 128, true, KvType::kBF16}, LatentPath::kCheaper, long_runs, 0);
}

TEST_P(GpuAttention, EightBitCodesComeBackExactlyAndTiesGoToEven) {
  for (const KvType type : {KvType::kE4M3, KvType::kE5M2}) {
    const auto number = [&](int code) {
      const auto half = static_cast<uint16_t>(code << 8);
      return (type == KvType::kE4M3
                  ? e4m3_to_float(code)
                  : load_as_float(DType::kF16, reinterpret_cast<const std::byte*>(&half), 0)) /
             32;
    };
    Values rows;
    Values expected;
    for (int code = 0; code < 256; ++code) {
      if (!std::isfinite(number(code))) continue;
      const int next = std::isfinite(number(code + 1)) ? code + 1 : code;
      rows.insert(rows.end(), {number(code), (number(code) + number(next)) / 2});
      expected.insert(expected.end(), {number(code), number(code % 2 == 0 ? code : next)});
    }
    rows.resize(512);
    expected.resize(512);
    EXPECT_EQ(cached(type, 1.0F / 32, 64, rows), expected);
  }
}

TEST_P(GpuAttention, EightBitsClipNothingAndKeepWhatIsNotFinite) {
  constexpr int kWidth = 64;
  constexpr int kSizes = 13;
  Values rows = normal(kSizes * kWidth);
  for (int i = 0; float& value : rows) {
    const int exponent = i++ / kWidth * 2 - 12;
    value = std::copysign(1 + std::fmod(std::abs(value), 1.0F), value) * std::pow(10.0F, exponent);
  }
  rows.resize((kSizes + 3) * kWidth);
  rows[(kSizes + 1) * kWidth + 37] = std::numeric_limits<float>::infinity();
  rows[(kSizes + 2) * kWidth + 37] = std::numeric_limits<float>::quiet_NaN();
  for (const KvType type : {KvType::kE4M3, KvType::kE5M2}) {
    for (const float scale : {0.0F, 1e-20F}) {
      const Values result = cached(type, scale, kWidth, rows);
      const float half_step = type == KvType::kE4M3 ? 0x1p-4F : 0x1p-3F;
      for (int i = 0; i < (kSizes + 1) * kWidth; ++i)
        ASSERT_LE(std::abs(result[i] - rows[i]), half_step * std::abs(rows[i]));
      for (const int row : {kSizes + 1, kSizes + 2}) EXPECT_FALSE(std::isfinite(result[row * kWidth + 37]));
    }
  }
}

}  // namespace
}  // namespace krait
