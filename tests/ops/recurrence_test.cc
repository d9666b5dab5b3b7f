#include "ops/recurrence_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Recurrence);

constexpr const char* kSameKernels = "these sizes take the same kernels in exact mode";

// A 16-bit state is judged by the root mean square, against one step of its type.
double tolerance_of(const RecurrenceShape& shape) {
  if (shape.format.type == DType::kF32) return 5e-5;
  return shape.format.type == DType::kF16 ? 0x1p-10 : 0x1p-7;
}

TEST_P(Recurrence, GatedDeltaMatchesTheReference) {
  if (!is_exact()) GTEST_SKIP() << kSameKernels;
  for (const RecurrenceShape& shape :
       {RecurrenceShape{2, 6, 20, 44, 4, false, {.rollback = 7}},
        {1, 1, 64, 32, 1},
        {2, 2, 32, 8, 7, false, {.ring_length = 1, .rollback = 3}},
        {3, 3, 37, 37, 4, true, {.ring_length = 3, .rollback = 9}},
        {2, 4, 32, 64, 2, true, {.ring_length = kMaxRingLength, .rollback = 1}},
        {1, 2, 21, 40, 4, false, {.type = DType::kF16, .rollback = 4}},
        {2, 2, 32, 32, 4, true, {.type = DType::kBF16, .rollback = 12}}}) {
    expect_agreement(*device_, *reference_, random_gated_delta(random_, shape), input_width(shape),
                     tolerance_of(shape), shape.format);
  }
}

TEST_P(Recurrence, Mamba2MatchesTheReference) {
  if (!is_exact()) GTEST_SKIP() << kSameKernels;
  for (const Mamba2Case& test :
       {Mamba2Case{{1, 19, 32, 32, 4, false, {.rollback = 7}}, {}, GatedNormStyle{}},
        {{3, 6, 21, 37, 13, false, {.ring_length = 2, .rollback = 9}}, {0.3F, 1.1F}, GatedNormStyle{3, true}},
        {{2, 4, 40, 5, 2, false, {.type = DType::kBF16, .ring_length = 16, .rollback = 3}},
         {},
         GatedNormStyle{2, false}},
        {{2, 2, 8, 64, 1, false, {.type = DType::kF16}}, {}, std::nullopt}}) {
    expect_agreement(*device_, *reference_, random_mamba2(random_, test), input_width(test.shape),
                     tolerance_of(test.shape), test.shape.format);
  }
}

TEST_P(Recurrence, ShortConvolutionMatchesTheReference) {
  if (!is_exact()) GTEST_SKIP() << kSameKernels;
  for (const ConvolutionShape shape : {ConvolutionShape{301, 3, 7}, {32, 1, 2}, {5, kMaxConvolutionTaps}}) {
    const Values taps = normal(shape.taps * shape.channels);
    const Values bias = normal(shape.channels);
    const Bind bind = [&](Device& device) -> Apply {
      ShortConvolutionOp op{.shape = shape,
                            .convolution = {device.upload(taps), device.upload(bias)},
                            .slots = allocate_each(device, shape.window_bytes(), kSlots)};
      return [&, op](Rows input) mutable {
        op.input = input;
        op.output = make_rows(device, input.count, shape.channels);
        device.short_convolution(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, 3 * shape.channels, 1e-5, {.rollback = shape.rollback});
  }
}

}  // namespace
}  // namespace krait
