#include <bit>
#include <numeric>

#include "ops/device_fixture.h"

namespace krait {
namespace {

KRAIT_DEVICE_SUITE(Linear);

constexpr WeightFormat kFormats[] = {WeightFormat::kF32,        WeightFormat::kF16,  WeightFormat::kBF16,
                                     WeightFormat::kBF16Dot,    WeightFormat::kInt8, WeightFormat::kInt4,
                                     WeightFormat::kInt4Refined};

// Cut to bfloat16's precision and float16's range, so that every plain format holds them exactly.
Values representable(Values values) {
  for (float& value : values) {
    value = std::abs(value) < 1e-3F ? 0 : std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFF0000);
  }
  return values;
}

// From two sources that part in the middle of a panel, the second in bfloat16.
Matrix pack(Device& device, const MatrixShape& shape, const Values& weights) {
  const int rows = static_cast<int>(weights.size()) / shape.inputs;
  const int split = rows / 3;
  const RowSource sources[] = {
      {DType::kF32, split,
       [&](int first, std::span<std::byte> out) {
         std::memcpy(out.data(), &weights[first * shape.inputs], out.size());
       }},
      {DType::kBF16, rows - split, [&](int first, std::span<std::byte> out) {
         const auto* floats = reinterpret_cast<const std::byte*>(&weights[(split + first) * shape.inputs]);
         for (size_t i = 0; i < out.size(); i += 2) std::memcpy(&out[i], floats + 2 * i + 2, 2);
       }}};
  return device.pack(shape, sources);
}

Values unpack(Device& device, const Matrix& matrix) {
  std::vector<TokenId> tokens(matrix.shape.outputs);
  std::iota(tokens.begin(), tokens.end(), 0);
  device.begin_step({.tokens = tokens});
  const Rows rows = make_rows(device, matrix.shape.outputs, matrix.shape.inputs);
  device.embed(matrix, 1, rows);
  return values_of(device, rows);
}

Values multiply(Device& device, const Matrix& matrix, std::span<const float> input) {
  const int rows = static_cast<int>(input.size()) / matrix.shape.inputs;
  const Rows output = make_rows(device, rows, matrix.shape.outputs);
  device.linear(
      {.input = make_rows(device, rows, matrix.shape.inputs, input), .weights = matrix, .output = output});
  return values_of(device, output);
}

// Root-mean-square error of the weights. Rounding normal weights to nearest, as Q8_0 and Q4_0 do, gives
// 0.0053 and 0.086.
double weight_tolerance(WeightFormat format) {
  if (format == WeightFormat::kInt4) return 0.083;
  if (format == WeightFormat::kInt4Refined) return 0.007;
  return format == WeightFormat::kInt8 ? 0.0056 : 0;
}

TEST_P(Linear, PackedWeightsReadBack) {
  const Values weights = representable(normal(77 * 200));
  for (const WeightFormat format : kFormats) {
    const Values unpacked = unpack(*device_, pack(*device_, {77, 200, false, format}, weights));
    EXPECT_LE(relative_error(unpacked, weights, false), weight_tolerance(format)) << static_cast<int>(format);
  }
}

// Integers with 127 in every group survive both int8 and bfloat16, which leaves only the sums' rounding.
// Rows of extremes would overflow a 16-bit sum that was too long.
TEST_P(Linear, ProductOfRepresentableInputsIsExact) {
  constexpr int kOutputs = 45;
  constexpr int kInputs = 100;
  Values weights = representable(normal(kOutputs * kInputs));
  std::fill_n(weights.begin(), kInputs, 2.0F);
  for (int i = 0; i < kInputs; ++i) weights[kInputs + i] = i % kGroupSize == 0 ? -2.0F : 1.75F;
  for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 21}) {
    Values input(rows * kInputs);
    for (int i = 0; i < rows * kInputs; ++i) {
      const bool extreme = i % kInputs % kGroupSize == 0 || i / kInputs >= 6;
      input[i] =
          extreme ? (i / kInputs % 2 == 0 ? 127.0F : -127.0F) : static_cast<float>(random_() % 255) - 127;
    }
    for (const WeightFormat format : kFormats) {
      const Matrix matrix = pack(*device_, {kOutputs, kInputs, false, format}, weights);
      const Values unpacked = unpack(*device_, matrix);
      const Values expected =
          multiply(*reference_, pack_floats(*reference_, matrix.shape, unpacked.data()), input);
      // Tensor cores get the scaled codes in bfloat16, whose error is up to 2^-9 for the scale and again for
      // the weight.
      const bool rounds = !is_exact() && format >= WeightFormat::kInt8;
      EXPECT_LT(relative_error(multiply(*device_, matrix, input), expected, !rounds), rounds ? 0x1p-8 : 1e-5)
          << rows << " rows of format " << static_cast<int>(format);
    }
  }
}

TEST_P(Linear, FusesNormBiasGateAndResidual) {
  constexpr int kInputs = 72;
  for (const auto& [rows, outputs] : {std::pair{1, 1700}, {3, 900}, {210, 40}}) {
    for (const bool gated : {false, true}) {
      const int weight_rows = outputs * (gated ? 2 : 1);
      const Values weights = representable(normal(weight_rows * kInputs, 0.1F));
      const Values input = normal(rows * kInputs, 3);
      const Values norm = normal(kInputs);
      const Values bias = normal(weight_rows);
      const Values residual = normal(rows * outputs, 0.3F);
      const auto run = [&](Device& device, WeightFormat format) {
        const Rows output = make_rows(device, rows, outputs, residual);
        device.linear({.input = make_rows(device, rows, kInputs, input),
                       .norm = {device.upload(norm), 0.5F},
                       .weights = pack(device, {outputs, kInputs, gated, format}, weights),
                       .bias = device.upload(bias),
                       .output = output,
                       .accumulate = true});
        return values_of(device, output);
      };
      const Values expected = run(*reference_, WeightFormat::kF32);
      for (const auto& [format, tolerance] : {std::pair{WeightFormat::kF32, 1e-6},
                                              {WeightFormat::kF16, 1e-6},
                                              {WeightFormat::kBF16, 1e-6},
                                              {WeightFormat::kBF16Dot, 3e-3},
                                              {WeightFormat::kInt8, 0.012},
                                              {WeightFormat::kInt4, 0.1}}) {
        // Tensor cores get the input as one bfloat16, or for the format of gates as two.
        const double rounding = is_exact() ? 0 : format == WeightFormat::kBF16 ? 0x1p-16 : 3e-3;
        EXPECT_LT(relative_error(run(*device_, format), expected, false), std::max(tolerance, rounding))
            << rows << " rows of format " << static_cast<int>(format);
      }
    }
  }
}

TEST_P(Linear, RowsDoNotDependOnTheirBatch) {
  constexpr int kInputs = 96;
  const int outputs = is_cuda() ? 100 : 2500;
  const Values weights = representable(normal(outputs * kInputs));
  const int rows = is_exact() ? 19 : 5;  // more would choose another kernel
  const Values input = normal(rows * kInputs);
  for (const WeightFormat format : kFormats) {
    const Matrix matrix = pack(*device_, {outputs, kInputs, false, format}, weights);
    Values alone;
    for (int row = 0; row < rows; ++row) {
      alone.append_range(multiply(*device_, matrix, std::span(input).subspan(row * kInputs, kInputs)));
    }
    EXPECT_TRUE(multiply(*device_, matrix, input) == alone) << static_cast<int>(format);
  }
}

TEST_P(Linear, RefinedHeadIsAccurateForTheLargestOutputs) {
  constexpr int kOutputs = 9000;
  const Values weights = representable(normal(kOutputs * 64));
  const Values input = normal(64);
  const MatrixShape shape{kOutputs, 64, false, WeightFormat::kInt4Refined};
  const Values expected = multiply(*reference_, pack(*reference_, shape, weights), input);
  const Values actual = multiply(*device_, pack(*device_, shape, weights), input);
  Values sorted = expected;
  std::ranges::sort(sorted, std::greater());
  for (int i = 0; i < kOutputs; ++i) {
    // Outputs deviate by 8, so plain int4 errs by 0.65.
    EXPECT_NEAR(actual[i], expected[i], expected[i] >= sorted[20] ? 0.25 : 3.5);
  }
}

TEST_P(Linear, WhatIsNotFiniteReachesTheOutput) {
  Values weights = representable(normal(8 * 64));
  Values input = normal(2 * 64);
  weights[3 * 64 + 40] = NAN;
  input[64 + 5] = NAN;
  for (const WeightFormat format : kFormats) {
    const Values output = multiply(*device_, pack(*device_, {8, 64, false, format}, weights), input);
    for (int i = 0; i < 16; ++i)
      EXPECT_EQ(std::isfinite(output[i]), i != 3 && i < 8) << static_cast<int>(format);
  }
}

}  // namespace
}  // namespace krait
