#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "ops/reference/reference_device.h"

namespace krait {

using Values = std::vector<float>;

// The devices that a test program runs on, and a new one of a name. Each program defines these.
std::vector<std::string> test_devices();
std::unique_ptr<Device> make_test_device(const std::string& name, int threads);

// Runs a suite once for each device: the instruction sets of this processor, or the modes of the CUDA back
// end.
class DeviceTest : public testing::TestWithParam<std::string> {
 public:
  static bool is_cuda() { return GetParam().starts_with("cuda"); }
  // Whether the device computes in float32, and gives a row the same bits in any step.
  static bool is_exact() { return !is_cuda() || GetParam() == "cuda_exact"; }

 protected:
  Values normal(size_t count, float deviation = 1) {
    std::normal_distribution<float> distribution(0, deviation);
    Values values(count);
    for (float& value : values) value = distribution(random_);
    return values;
  }

  std::mt19937 random_{1};
  std::unique_ptr<Device> device_ = make_test_device(GetParam(), 3);
  std::unique_ptr<Device> reference_ = make_reference_device();
};

#define KRAIT_DEVICE_SUITE(Suite)                                        \
  using Suite = DeviceTest; /* NOLINT(bugprone-macro-parentheses) */     \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(test_devices()), \
                           [](const auto& set) { return set.param; })

inline bool is_emulated(const Device& device) { return device.description().starts_with("emulated"); }

// Memory that holds NaN in every floating-point type, so that reading what was never written shows.
inline std::byte* allocate_poisoned(Device& device, size_t bytes) {
  std::byte* memory = device.allocate(bytes);
  device.write(std::vector(bytes, std::byte{0xFF}), memory);
  return memory;
}

inline Rows make_rows(Device& device, int count, int width, std::span<const float> values = {}) {
  const size_t stride = Rows::row_stride(width);
  Values padded(count * stride, std::bit_cast<float>(~0U));
  for (int row = 0; row < count && !values.empty(); ++row)
    std::copy_n(&values[row * width], width, &padded[row * stride]);
  std::byte* memory = device.allocate(sizeof(float) * padded.size());
  device.write(std::as_bytes(std::span(padded)), memory);
  return {reinterpret_cast<float*>(memory), count, width};
}

// From row-major weights.
inline Matrix pack_floats(Device& device, const MatrixShape& shape, const float* weights) {
  const RowSource source{DType::kF32, static_cast<int>(shape.weight_count()) / shape.inputs,
                         [&](int first, std::span<std::byte> out) {
                           std::memcpy(out.data(), weights + first * shape.inputs, out.size());
                         }};
  return device.pack(shape, {&source, 1});
}

inline Values values_of(Device& device, Rows rows) {
  Values values(static_cast<size_t>(rows.count) * rows.width);
  for (int row = 0; row < rows.count; ++row) {
    device.read(reinterpret_cast<const std::byte*>(rows.row(row)),
                std::as_writable_bytes(std::span(values).subspan(row * rows.width, rows.width)));
  }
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
