#include <numeric>

#include "ops/device_fixture.h"

namespace krait {
namespace {

constexpr WeightFormat kScaledFormats[] = {WeightFormat::kScaledFP8, WeightFormat::kScaledInt4,
                                           WeightFormat::kScaledInt4Dot};

// The root-mean-square error of a product on tensor cores: the input, the scale and the weight are each
// rounded to bfloat16, and a gate doubles that.
constexpr double kRoundedOperands = 0x1p-7;

// Random codes and scales.
struct Codes {
  Codes(const MatrixShape& wanted, std::mt19937& random)
      : shape(wanted), row_bytes(code_bytes(shape.format, shape.inputs)), bytes(shape.rows() * row_bytes) {
    for (uint8_t& byte : bytes) {
      byte = static_cast<uint8_t>(random());
      if (shape.format == WeightFormat::kScaledFP8 && std::isnan(e4m3_to_float(byte))) byte = 0;
    }
    if (!shape.scaling.reordered) return;
    order.resize(shape.inputs);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
  }

  RowSource source(int first, int rows) const {
    return {.rows = rows,
            .read =
                [=, this](int row, std::span<std::byte> out) {
                  std::memcpy(out.data(), &bytes[(first + row) * row_bytes], out.size());
                },
            .scale =
                [=, this](int row, int index) {
                  const int span = index / shape.scaling.span;
                  const auto seed = static_cast<float>((first + row) * 7 + span);
                  return Scale{std::sin(seed) / 300, shape.scaling.offsets ? std::cos(seed) / 50 : 0};
                },
            .order = order};
  }

  // From two sources that part in the middle of a panel.
  Matrix pack(Device& device) const {
    const int split = shape.rows() / 3;
    return device.pack(shape, std::array{source(0, split), source(split, shape.rows() - split)});
  }

  MatrixShape shape;
  size_t row_bytes;
  std::vector<uint8_t> bytes;
  std::vector<int32_t> order;
};

std::vector<MatrixShape> shapes(int outputs) {
  std::vector<MatrixShape> all;
  for (const WeightFormat format : kScaledFormats) {
    const bool int4 = format != WeightFormat::kScaledFP8;
    all.push_back({outputs, 77, false, format, {.span = 32}});
    all.push_back({outputs, 200, true, format, {.span = 96, .offsets = int4, .reordered = int4}});
    all.push_back({outputs, 128, false, format, {.span = 128, .offsets = int4}});
  }
  return all;
}

Values multiply_scaled(Device& device, const Matrix& matrix, std::span<const float> input,
                       const float* bias = nullptr) {
  const int rows = static_cast<int>(input.size()) / matrix.shape.inputs;
  const Rows output = make_rows(device, rows, matrix.shape.outputs);
  device.linear({.input = make_rows(device, rows, matrix.shape.inputs, input),
                 .weights = matrix,
                 .bias = bias,
                 .output = output});
  return values_of(device, output);
}

KRAIT_DEVICE_SUITE(ScaledLinear);

TEST_P(ScaledLinear, MatchesTheReference) {
  for (const MatrixShape& shape : shapes(45)) {
    const Codes codes(shape, random_);
    const Matrix actual = codes.pack(*device_);
    const Matrix expected = codes.pack(*reference_);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 21}) {
      const Values input = normal(rows * shape.inputs);
      EXPECT_LT(relative_error(multiply_scaled(*device_, actual, input),
                               multiply_scaled(*reference_, expected, input), false),
                shape.format == WeightFormat::kScaledInt4Dot ? 0.015
                : is_exact()                                 ? 1e-6
                                                             : kRoundedOperands)
          << rows << " rows of format " << static_cast<int>(shape.format);
    }
  }
}

TEST_P(ScaledLinear, WeightsReadBackExactly) {
  std::vector<TokenId> tokens(45);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const MatrixShape& shape : shapes(45)) {
    const Codes codes(shape, random_);
    const auto read_back = [&](Device& device) {
      device.begin_step({.tokens = tokens});
      const Rows rows = make_rows(device, shape.outputs, shape.inputs);
      device.embed(codes.pack(device), 1, rows);
      return values_of(device, rows);
    };
    EXPECT_LT(relative_error(read_back(*device_), read_back(*reference_)), 1e-6);
  }
}

TEST_P(ScaledLinear, RowsDoNotDependOnTheirBatch) {
  for (const MatrixShape& shape : shapes(is_cuda() ? 100 : 900)) {
    const int rows = is_exact() ? 19 : 5;  // more would choose another kernel
    const Matrix matrix = Codes(shape, random_).pack(*device_);
    const Values input = normal(rows * shape.inputs);
    Values alone;
    for (int row = 0; row < rows; ++row) {
      alone.append_range(
          multiply_scaled(*device_, matrix, std::span(input).subspan(row * shape.inputs, shape.inputs)));
    }
    EXPECT_TRUE(multiply_scaled(*device_, matrix, input) == alone) << static_cast<int>(shape.format);
  }
}

TEST_P(ScaledLinear, PiecesActAsOneMatrix) {
  for (const bool gated : {false, true}) {
    const Codes codes({45, 77, gated, WeightFormat::kScaledFP8}, random_);
    const int split = gated ? 45 : kPanelWidth;
    const int rest = codes.shape.rows() - split;
    const Values input = normal(5 * 77);
    const Values bias = normal(codes.shape.rows());
    const Values expected = multiply_scaled(*reference_, codes.pack(*reference_), input, bias.data());
    for (Device* device : {device_.get(), reference_.get()}) {
      const Matrix pieces[] = {
          device->pack({split, 77, false, codes.shape.format}, std::array{codes.source(0, split)}),
          device->pack({rest, 77},
                       std::array{dequantized(codes.source(split, rest), codes.shape.format, 77)})};
      const Matrix whole{.shape = codes.shape, .pieces = pieces};
      const Values actual = multiply_scaled(*device, whole, input, device->upload(bias));
      EXPECT_LT(relative_error(actual, expected, is_exact()), is_exact() ? 1e-5 : kRoundedOperands);
    }
  }
}

TEST_P(ScaledLinear, PlainNumbersRoundToTheNearestCodeOfTheirRow) {
  const MatrixShape shape = fp8_by_rows({45, 77});
  Values weights = normal(shape.weight_count());
  for (int i = 0; i < shape.inputs; ++i) {
    weights[i] = 0;
    weights[shape.inputs + i] = std::ldexp(weights[shape.inputs + i], -i / 3);  // down to subnormal codes
  }
  std::vector<TokenId> tokens(shape.outputs);
  std::iota(tokens.begin(), tokens.end(), 0);
  const Rows rows = make_rows(*device_, shape.outputs, shape.inputs);
  device_->begin_step({.tokens = tokens});
  device_->embed(pack_floats(*device_, shape, weights.data()), 1, rows);
  const Values actual = values_of(*device_, rows);
  for (size_t i = 0; i < weights.size(); ++i) {
    const auto size = [](float value) { return std::abs(value); };
    const auto row = std::span(weights).subspan(i - i % shape.inputs, shape.inputs);
    const float factor = size(std::ranges::max(row, {}, size)) / 448;
    float least_error = INFINITY;
    for (uint8_t code = 0; code < 0x7F; ++code)
      least_error = std::min(least_error, size(size(weights[i]) - factor * e4m3_to_float(code)));
    ASSERT_LE(size(actual[i] - weights[i]), least_error + 1e-6F * size(weights[i])) << i;
  }
  EXPECT_THROW(pack_floats(*device_, {45, 77, false, WeightFormat::kScaledFP8}, weights.data()),
               std::logic_error);
}

TEST_P(ScaledLinear, CodeThatIsNotANumberReachesTheOutput) {
  Codes codes({8, 64, false, WeightFormat::kScaledFP8}, random_);
  codes.bytes[3 * 64 + 40] = 0xFF;
  const Values output = multiply_scaled(*device_, codes.pack(*device_), normal(64));
  for (int i = 0; i < 8; ++i) EXPECT_EQ(std::isfinite(output[i]), i != 3);
}

}  // namespace
}  // namespace krait
