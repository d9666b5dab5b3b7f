#include "ops/device_fixture.h"
#include "ops/slot_layout.h"

namespace krait {
namespace {

constexpr DType kNarrowTypes[] = {DType::kF16, DType::kBF16};

TEST(Rounding, AveragesToTheValueOverAllNoise) {
  for (const DType type : kNarrowTypes) {
    for (const float value :
         {0.0F, 1.0F, -1.00012F, 3.14159F, 65500.0F, 0x1.8p-14F, 0x1.FFFp-15F, -0x1.23p-20F, 0x1p-30F}) {
      double sum = 0;
      for (int noise = 0; noise < 65536; ++noise) sum += round_stochastically(value, type, noise);
      EXPECT_EQ(sum / 65536, value);
    }
  }
}

TEST(Rounding, KeepsWhatIsNotFinite) {
  for (const DType type : kNarrowTypes) {
    EXPECT_EQ(round_stochastically(-INFINITY, type, 0xFFFF), -INFINITY);
    EXPECT_TRUE(std::isnan(round_stochastically(std::bit_cast<float>(0x7FFFFFFF), type, 0xFFFF)));
    EXPECT_EQ(round_stochastically(narrow_float(type).largest, type, 0xFFFF), narrow_float(type).largest);
  }
}

// The mean error over a state's elements, in standard errors of a fair coin between the two neighbours.
double bias_score(DType type, float below, float spacing, int rounds) {
  constexpr int kSide = 128;
  const float value = below + 0.3F * spacing;
  const NoiseSite site{.layer = 3, .head = 5, .position = 4096, .rounds = rounds};
  double sum = 0;
  for (int i = 0; i < kSide * kSide; ++i)
    sum += round_stochastically(value, type, site.noise(i / kSide, i % kSide)) - value;
  return std::abs(sum) / (0.5 * spacing * kSide);
}

TEST(Rounding, PassesATestOfBiasThatNearestRoundingFails) {
  const std::tuple<DType, float, float> cases[] = {{DType::kF16, 1, 0x1p-10F},
                                                   {DType::kF16, 0x3p-24F, 0x1p-24F},
                                                   {DType::kF16, 0, 0x1p-24F},
                                                   {DType::kBF16, -4, 0x1p-6F}};
  for (const auto& [type, below, spacing] : cases) {
    EXPECT_LT(bias_score(type, below, spacing, 10), 4);
    EXPECT_LT(bias_score(type, below, spacing, 5), 4);
    EXPECT_GT(bias_score(type, below, spacing, 0), 40);
  }
}

KRAIT_DEVICE_SUITE(State);

// Two Mamba-2 heads of odd sizes, whose first fold starts from zero and so is the same in every type.
class Heads {
 public:
  static constexpr int kTokens = 11;

  Heads(Device& device, DType type, const Values& inputs)
      : device_(device), shape_{1, 2, 21, 44, 1, false, {.type = type, .philox_rounds = 7}, 9} {
    const float* ones = device.upload(Values(shape_.convolution().channels, 1));
    const Rows input = make_rows(device, kTokens, shape_.convolution().channels, inputs);
    const Rows gates = make_rows(device, kTokens, shape_.values_width(), Values(inputs.size(), 1));
    op_ = {.shape = shape_,
           .input = input,
           .dt = gates,
           .z = gates,
           .convolution = {ones},
           .a_log = device.upload(Values(2, -3)),
           .dt_bias = ones,
           .skip = ones,
           .slots = {allocate_poisoned(device, shape_.slot_bytes())},
           .output = make_rows(device, kTokens, shape_.values_width())};
    run(0);
  }

  Values run(int first_position) {
    const std::vector<TokenId> tokens(kTokens);
    const SequenceStep sequence{first_position, kTokens, 0, first_position == 0};
    device_.begin_step({tokens, {&sequence, 1}});
    device_.mamba2(op_);
    return values_of(device_, op_.output);
  }

  // Calls body(head, key, value, stored element, its scale).
  void for_each(const auto& body) const {
    std::vector<std::byte> bytes(shape_.slot_bytes());
    device_.read(slot().memory, bytes);
    const SlotLayout copy{shape_, bytes.data()};
    for (int i = 0; i < shape_.values_width() * shape_.key_dim; ++i) {
      const int key = i % shape_.key_dim;
      const int value = i / shape_.key_dim % shape_.value_dim;
      const int index = i / shape_.key_dim / shape_.value_dim;
      const HeadLayout head = copy.head(index);
      const int strip = value / kPanelWidth;
      const size_t place = (strip * shape_.key_dim + key) * kPanelWidth + value % kPanelWidth;
      body(index, key, value, load_as_float(shape_.format.type, head.memory, place), head.scales()[strip]);
    }
  }

  Values state() const {
    Values values;
    for_each([&](int, int, int, float element, float scale) { values.push_back(element * scale); });
    return values;
  }

  SlotLayout slot() const { return {shape_, op_.slots[0]}; }

 private:
  Device& device_;
  RecurrenceShape shape_;
  Mamba2Op op_;
};

constexpr size_t kInputs = Heads::kTokens * (2 * 21 + 88);

TEST_P(State, KernelsRoundAsTheDefinitionDoes) {
  // States among float16's subnormals, ordinary ones, and ones past its largest number.
  for (const float size : {0.003F, 1.0F, 500.0F}) {
    const Values inputs = normal(kInputs, size);
    const Values exact = Heads(*device_, DType::kF32, inputs).state();
    for (const DType type : kNarrowTypes) {
      const Heads heads(*device_, type, inputs);
      int differing = 0;
      float largest_scale = 0;
      size_t i = 0;
      heads.for_each([&](int head, int key, int value, float element, float scale) {
        const uint16_t noise = heads.slot().noise_site(head, 8).noise(key, value);
        differing +=
            element != round_stochastically(exact[i++] / scale, type, noise) || !std::isfinite(element);
        largest_scale = std::max(largest_scale, scale);
      });
      EXPECT_EQ(differing, 0);
      EXPECT_EQ(largest_scale > 1, type == DType::kF16 && size > 1);
    }
  }
}

TEST_P(State, OneThatOutgrowsFloat16StaysRight) {
  const Values inputs = normal(kInputs, 2000);
  Heads exact(*device_, DType::kF32, inputs);
  Heads narrow(*device_, DType::kF16, inputs);
  EXPECT_GT(std::ranges::max(exact.state()), 1e6);
  EXPECT_LT(relative_error(narrow.run(Heads::kTokens), exact.run(Heads::kTokens), false), 0x1p-10);
}

TEST_P(State, WhatIsNotFiniteStaysSo) {
  Values inputs = normal(kInputs);
  inputs[3] = NAN;
  inputs[40] = 3e38F;
  const Values exact = Heads(*device_, DType::kF32, inputs).state();
  ASSERT_GT(std::ranges::count_if(exact, [](float value) { return std::isinf(value); }), 0);
  for (const DType type : kNarrowTypes) {
    const Values narrow = Heads(*device_, type, inputs).state();
    for (size_t i = 0; i < exact.size(); ++i) {
      ASSERT_EQ(std::isnan(narrow[i]), std::isnan(exact[i]));
      ASSERT_EQ(std::isinf(narrow[i]), std::isinf(exact[i]));
    }
  }
}

TEST_P(State, Int8KeepsAllButAFewBitsOfIt) {
  for (const DType type : {DType::kF32, DType::kF16}) {
    const Values inputs = normal(kInputs, 300);
    Heads original(*device_, type, inputs);
    const RecurrenceShape& shape = original.slot().shape;
    std::byte* small = allocate_poisoned(*device_, shape.int8_slot_bytes());
    device_->int8_slot({shape, original.slot().memory, small, true});
    Heads copy(*device_, type, inputs);
    device_->write(std::vector(shape.slot_bytes(), std::byte{0xFF}), copy.slot().memory);
    device_->int8_slot({shape, copy.slot().memory, small, false});
    EXPECT_LT(relative_error(copy.state(), original.state(), false), 0.01);
    EXPECT_LT(relative_error(copy.run(Heads::kTokens), original.run(Heads::kTokens), false), 0.01);
  }
}

}  // namespace
}  // namespace krait
