#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "backend/cpu/cpu_device.h"
#include "ops/reference/reference_device.h"

namespace krait {

using Values = std::vector<float>;

// Runs a suite once for each instruction set that this processor has.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    use_cpu_instruction_set(GetParam());
    device_ = make_cpu_device(3);
    ASSERT_TRUE(device_->description().ends_with(GetParam()));
  }

  Values normal(size_t count, float deviation = 1) {
    std::normal_distribution<float> distribution(0, deviation);
    Values values(count);
    for (float& value : values) value = distribution(random_);
    return values;
  }

  std::mt19937 random_{1};
  std::unique_ptr<Device> device_;
  std::unique_ptr<Device> reference_ = make_reference_device();
};

#define KRAIT_DEVICE_SUITE(Suite)                                                 \
  using Suite = DeviceTest; /* NOLINT(bugprone-macro-parentheses) */              \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::ValuesIn(cpu_instruction_sets()), \
                           [](const auto& set) { return set.param; })

// Memory that holds NaN in every floating-point type, so that reading what was never written shows.
inline std::byte* allocate_poisoned(Device& device, size_t bytes) {
  return static_cast<std::byte*>(std::memset(device.allocate(bytes), 0xFF, bytes));
}

inline Rows make_rows(Device& device, int count, int width, std::span<const float> values = {}) {
  const Rows rows{
      reinterpret_cast<float*>(allocate_poisoned(device, sizeof(float) * count * Rows::row_stride(width))),
      count, width};
  for (int row = 0; row < count && !values.empty(); ++row)
    std::copy_n(&values[row * width], width, rows.row(row));
  return rows;
}

// From row-major weights.
inline Matrix pack_floats(Device& device, const MatrixShape& shape, const float* weights) {
  const RowSource source{DType::kF32, static_cast<int>(shape.weight_count()) / shape.inputs,
                         [&](int first, std::span<std::byte> out) {
                           std::memcpy(out.data(), weights + first * shape.inputs, out.size());
                         }};
  return device.pack(shape, {&source, 1});
}

inline Values values_of(Rows rows) {
  Values values;
  for (int row = 0; row < rows.count; ++row)
    values.insert(values.end(), rows.row(row), rows.row(row) + rows.width);
  return values;
}

// The largest error, or with `worst` false the root mean square, over the root mean square of `expected`.
inline double relative_error(const Values& actual, const Values& expected, bool worst = true) {
  double size = 0;
  double total = 0;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = actual.at(i) - expected[i];
    size += expected[i] * expected[i];
    total += error * error;
    largest = std::max(largest, error * error);
  }
  return std::sqrt((worst && !std::isnan(total) ? largest * static_cast<double>(expected.size()) : total) /
                   size);
}

}  // namespace krait
