#pragma once

#include <optional>

#include "ops/mixer_fixture.h"

namespace krait {

// From hardly any decay to all of it in one token.
inline Values decay_logs(int heads) {
  constexpr float kLogs[] = {-6, 5, -2, 0, -4, 1};
  Values logs;
  for (int head = 0; head < heads; ++head) logs.push_back(kLogs[head % std::size(kLogs)]);
  return logs;
}

// With room for the reference's float32 states.
inline Strided make_slots(Device& device, RecurrenceShape shape) {
  shape.format.type = DType::kF32;
  return allocate_each(device, shape.slot_bytes(), kSlots);
}

inline Values normal_values(std::mt19937& random, size_t count, float deviation = 1) {
  std::normal_distribution<float> normal(0, deviation);
  Values values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Of the rows that these mixers take.
inline int input_width(const RecurrenceShape& shape) {
  return shape.convolution().channels + shape.values_width();
}

inline Bind random_gated_delta(std::mt19937& random, const RecurrenceShape& shape) {
  const int channels = shape.convolution().channels;
  const Values taps = normal_values(random, shape.taps * channels, 0.5F);
  const Values dt_bias = normal_values(random, shape.decays_width());
  const Values norm = normal_values(random, shape.value_dim);
  return [=](Device& device) -> Apply {
    GatedDeltaOp op{.shape = shape,
                    .convolution = {device.upload(taps)},
                    .a_log = device.upload(decay_logs(shape.value_heads)),
                    .dt_bias = device.upload(dt_bias),
                    .output_norm = {device.upload(norm), 1e-3F},
                    .sigmoid_gate = shape.vector_decay,
                    .slots = make_slots(device, shape)};
    return [=, &device](Rows input) mutable {
      op.input = input.columns(0, channels);
      op.a = input.columns(1, shape.decays_width());
      op.b = input.columns(0, shape.value_heads);
      op.z = input.columns(channels, shape.values_width());
      op.output = make_rows(device, input.count, shape.values_width());
      device.gated_delta(op);
      return op.output;
    };
  };
}

struct Mamba2Case {
  RecurrenceShape shape;
  StepLimits limits;
  std::optional<GatedNormStyle> norm;
};

inline Bind random_mamba2(std::mt19937& random, const Mamba2Case& test) {
  const RecurrenceShape shape = test.shape;
  const int channels = shape.convolution().channels;
  const Values taps = normal_values(random, shape.taps * channels, 0.5F);
  const Values bias = normal_values(random, channels, 0.5F);
  const Values dt_bias = normal_values(random, shape.value_heads);
  const Values skip = normal_values(random, shape.value_heads);
  const Values norm = normal_values(random, shape.values_width());
  return [=](Device& device) -> Apply {
    Mamba2Op op{.shape = shape,
                .convolution = {device.upload(taps), shape.taps > 2 ? device.upload(bias) : nullptr},
                .a_log = device.upload(decay_logs(shape.value_heads)),
                .dt_bias = device.upload(dt_bias),
                .skip = device.upload(skip),
                .step_limits = test.limits,
                .output_norm = {test.norm ? device.upload(norm) : nullptr, 1e-3F},
                .norm_style = test.norm.value_or(GatedNormStyle{}),
                .slots = make_slots(device, shape)};
    return [=, &device](Rows input) mutable {
      op.input = input.columns(0, channels);
      op.dt = input.columns(1, shape.value_heads);
      op.z = input.columns(channels, shape.values_width());
      op.output = make_rows(device, input.count, shape.values_width());
      device.mamba2(op);
      return op.output;
    };
  };
}

}  // namespace krait
