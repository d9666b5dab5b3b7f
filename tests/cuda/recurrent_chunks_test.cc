// The recurrences at the sizes of real heads, which outside exact mode have kernels of their own for prompts.
#include "ops/recurrence_fixture.h"

namespace krait {
namespace {

class RecurrentChunks : public DeviceTest {
 protected:
  bool is_emulated() const { return device_->description().contains("emulated"); }

  // Chunks start and end at any position and cursor, among decoding runs and before and after drafts.
  void expect_near_reference(const Bind& bind, const RecurrenceShape& shape) {
    const int width = input_width(shape);
    std::vector<Values> inputs;
    for (const int length : kLengths) inputs.push_back(normal(length * width));
    const auto whole = [] { return 1000; };
    const auto mixed = [&] { return static_cast<int>(1 + random_() % (random_() % 2 == 0 ? 4 : 130)); };
    const Values expected = run_sequences(*reference_, bind, inputs, width, whole);
    const Values cut = run_sequences(*device_, bind, inputs, width, mixed, shape.format.rollback);
    // The root mean square: two steps of Bf16's largest rounding error, or float32 sums.
    const double tolerance = is_exact() && shape.format.type == DType::kF32 ? 1e-5 : 0x1p-7;
    EXPECT_LT(relative_error(cut, expected, false), tolerance);
    if (is_emulated()) return;
    const Values uncut = run_sequences(*device_, bind, inputs, width, whole);
    EXPECT_LT(relative_error(uncut, expected, false), tolerance);
    EXPECT_TRUE(run_sequences(*device_, bind, inputs, width, whole) == uncut);
    EXPECT_TRUE(!is_exact() || cut == uncut);
  }

  void SetUp() override {
    if (is_emulated() && is_exact()) GTEST_SKIP() << "the suite of odd sizes covers exact mode";
  }
};

INSTANTIATE_TEST_SUITE_P(On, RecurrentChunks, testing::ValuesIn(test_devices()),
                         [](const auto& set) { return set.param; });

TEST_P(RecurrentChunks, GatedDeltaMatchesTheReference) {
  std::vector<RecurrenceShape> shapes = {
      {1, 2, 128, 32, 4, false, {.rollback = 7}},
      {1, 1, 128, 128, 4, false, {.type = DType::kF16, .ring_length = 1}},
      {3, 3, 128, 16, 4, true, {.ring_length = 3, .rollback = 9}},
      {1, 2, 128, 37, 2, true, {.type = DType::kBF16, .ring_length = kMaxRingLength, .rollback = 1}}};
  if (!is_emulated()) {
    shapes.push_back({3, 6, 128, 128, 4, false, {.rollback = 3}});
    shapes.push_back({6, 6, 128, 128, 4, true});
  }
  for (const RecurrenceShape& shape : shapes)
    expect_near_reference(random_gated_delta(random_, shape), shape);
}

TEST_P(RecurrentChunks, Mamba2MatchesTheReference) {
  std::vector<Mamba2Case> cases = {
      {{1, 7, 64, 16, 4, false, {.rollback = 3}}, {}, GatedNormStyle{}},
      {{2, 2, 128, 80, 4, false, {.type = DType::kF16, .ring_length = 16}},
       {0.3F, 1.1F},
       GatedNormStyle{2, true}},
      {{1, 1, 256, 64, 5, false, {.type = DType::kBF16, .rollback = 9}}, {}, std::nullopt}};
  if (!is_emulated()) {
    cases.push_back(
        {{2, 12, 128, 64, 4, false, {.type = DType::kF16, .rollback = 3}}, {}, GatedNormStyle{2}});
    cases.push_back({{1, 2, 256, 128, 4}, {}, GatedNormStyle{}});
  }
  for (const Mamba2Case& test : cases) expect_near_reference(random_mamba2(random_, test), test.shape);
}

}  // namespace
}  // namespace krait
