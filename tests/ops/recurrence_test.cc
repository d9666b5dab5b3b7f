#include <optional>

#include "ops/mixer_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Recurrence);

// From hardly any decay to all of it in one token.
Values decay_logs(int heads) {
  constexpr float kLogs[] = {-6, 5, -2, 0, -4, 1};
  Values logs;
  for (int head = 0; head < heads; ++head) logs.push_back(kLogs[head % std::size(kLogs)]);
  return logs;
}

// With room for the reference's float32 states.
Strided make_slots(Device& device, RecurrenceShape shape) {
  shape.format.type = DType::kF32;
  return allocate_each(device, shape.slot_bytes(), kSlots);
}

// A 16-bit state is judged by the root mean square, against one step of its type.
double tolerance_of(const RecurrenceShape& shape) {
  if (shape.format.type == DType::kF32) return 5e-5;
  return shape.format.type == DType::kF16 ? 0x1p-10 : 0x1p-7;
}

TEST_P(Recurrence, GatedDeltaMatchesTheReference) {
  for (const RecurrenceShape& shape :
       {RecurrenceShape{2, 6, 20, 44, 4, false, {.rollback = 7}},
        {1, 1, 64, 32, 1},
        {2, 2, 32, 8, 7, false, {.ring_length = 1, .rollback = 3}},
        {3, 3, 37, 37, 4, true, {.ring_length = 3, .rollback = 9}},
        {2, 4, 32, 64, 2, true, {.ring_length = kMaxRingLength, .rollback = 1}},
        {1, 2, 21, 40, 4, false, {.type = DType::kF16, .rollback = 4}},
        {2, 2, 32, 32, 4, true, {.type = DType::kBF16, .rollback = 12}}}) {
    const int channels = shape.convolution().channels;
    const Values taps = normal(shape.taps * channels, 0.5F);
    const Values dt_bias = normal(shape.decays_width());
    const Values norm = normal(shape.value_dim);
    const Bind bind = [&](Device& device) -> Apply {
      GatedDeltaOp op{.shape = shape,
                      .convolution = {device.upload(taps)},
                      .a_log = device.upload(decay_logs(shape.value_heads)),
                      .dt_bias = device.upload(dt_bias),
                      .output_norm = {device.upload(norm), 1e-3F},
                      .sigmoid_gate = shape.vector_decay,
                      .slots = make_slots(device, shape)};
      return [&, op](Rows input) mutable {
        op.input = input.columns(0, channels);
        op.a = input.columns(1, shape.decays_width());
        op.b = input.columns(0, shape.value_heads);
        op.z = input.columns(channels, shape.values_width());
        op.output = make_rows(device, input.count, shape.values_width());
        device.gated_delta(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, channels + shape.values_width(), tolerance_of(shape),
                     shape.format);
  }
}

TEST_P(Recurrence, Mamba2MatchesTheReference) {
  struct Case {
    RecurrenceShape shape;
    StepLimits limits;
    std::optional<GatedNormStyle> norm;
  };
  for (const Case& test :
       {Case{{1, 19, 32, 32, 4, false, {.rollback = 7}}, {}, GatedNormStyle{}},
        {{3, 6, 21, 37, 13, false, {.ring_length = 2, .rollback = 9}}, {0.3F, 1.1F}, GatedNormStyle{3, true}},
        {{2, 4, 40, 5, 2, false, {.type = DType::kBF16, .ring_length = 16, .rollback = 3}},
         {},
         GatedNormStyle{2, false}},
        {{2, 2, 8, 64, 1, false, {.type = DType::kF16}}, {}, std::nullopt}}) {
    const RecurrenceShape& shape = test.shape;
    const int channels = shape.convolution().channels;
    const Values taps = normal(shape.taps * channels, 0.5F);
    const Values bias = normal(channels, 0.5F);
    const Values dt_bias = normal(shape.value_heads);
    const Values skip = normal(shape.value_heads);
    const Values norm = normal(shape.values_width());
    const Bind bind = [&](Device& device) -> Apply {
      Mamba2Op op{.shape = shape,
                  .convolution = {device.upload(taps), shape.taps > 2 ? device.upload(bias) : nullptr},
                  .a_log = device.upload(decay_logs(shape.value_heads)),
                  .dt_bias = device.upload(dt_bias),
                  .skip = device.upload(skip),
                  .step_limits = test.limits,
                  .output_norm = {test.norm ? device.upload(norm) : nullptr, 1e-3F},
                  .norm_style = test.norm.value_or(GatedNormStyle{}),
                  .slots = make_slots(device, shape)};
      return [&, op](Rows input) mutable {
        op.input = input.columns(0, channels);
        op.dt = input.columns(1, shape.value_heads);
        op.z = input.columns(channels, shape.values_width());
        op.output = make_rows(device, input.count, shape.values_width());
        device.mamba2(op);
        return op.output;
      };
    };
    expect_agreement(*device_, *reference_, bind, channels + shape.values_width(), tolerance_of(shape),
                     shape.format);
  }
}

TEST_P(Recurrence, ShortConvolutionMatchesTheReference) {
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
