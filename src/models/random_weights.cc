#include "models/random_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace krait {
namespace {

// A prime above any vocabulary's size, so that no two rows of a tensor start at the same element.
constexpr size_t kPoolElements = 524287;
constexpr size_t kElementsBetweenRows = 324031;
constexpr float kLayerGain = 0.5F;

// FP8 codes are from 8 to 240 in size, and 4-bit ones from -7 to 7.
constexpr int kLeastFp8Code = 0x50;
constexpr int kFp8Codes = 40;
constexpr float kFp8Deviation = 96;
constexpr float kInt4Deviation = 4.3F;

uint32_t seed_of(const TensorPart& part) {
  uint32_t seed = 0;
  for (const char letter : part.name) seed = seed * 16777619 + static_cast<uint8_t>(letter);
  return seed * 2654435761U >> 1;
}

std::vector<float> uniform_values(uint32_t seed, size_t count, float least, float most) {
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> uniform(least, most);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

// Truncated. What is too small for a normal float16 becomes zero.
uint32_t bits_as(DType type, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type != DType::kF16) return type == DType::kF32 ? bits : bits >> 16;
  return std::abs(value) < 0x1p-14F ? 0 : (bits >> 31 << 15) | ((bits & 0x7FFFFFFF) - (112 << 23)) >> 13;
}

}  // namespace

// Decays are as in the models' own initializers. A norm's 0.5 will do whether or not the model adds 1 to it.
std::vector<float> RandomWeights::values_of(const TensorPart& part) {
  const auto between = [&](float least, float most) {
    return uniform_values(seed_of(part) + part.first_row, part.rows() * part.columns(), least, most);
  };
  if (part.name.ends_with("A_log")) return between(0, 2.7F);
  if (part.name.ends_with("dt_bias")) return between(-6.9F, -2.3F);
  if (part.name.ends_with("bias")) return between(-1e-3F, 1e-3F);
  return part.columns() > 1 ? between(-0.8F, 0.8F) : between(0.45F, 0.55F);
}

RowSource RandomWeights::rows_of(const TensorPart& part, MatrixRole role, WeightFormat format, DType type) {
  const auto inputs = static_cast<int>(part.columns());
  const float gain = role == MatrixRole::kProjection ? kLayerGain : 1;
  const float deviation = role == MatrixRole::kEmbedding ? 1 : gain / std::sqrt(static_cast<float>(inputs));
  const bool scaled = is_scaled(format);
  const bool int4 = format != WeightFormat::kScaledFP8;
  const Bytes pool = scaled ? codes(int4) : numbers(type, deviation);
  const size_t element_bytes = scaled ? 1 : size_of(type);
  const size_t row_bytes = scaled ? code_bytes(format, inputs) : element_bytes * inputs;
  const size_t start = seed_of(part) + part.first_row * kElementsBetweenRows;

  const auto read = [=](int first_row, std::span<std::byte> out) {
    for (size_t done = 0; done < out.size();) {
      const size_t row_start =
          (start + (first_row + done / row_bytes) * kElementsBetweenRows) * element_bytes;
      const size_t at = (row_start + done % row_bytes) % pool->size();
      const size_t bytes = std::min(row_bytes - done % row_bytes, pool->size() - at);
      std::memcpy(&out[done], &(*pool)[at], bytes);
      done += bytes;
    }
  };
  const Scale scale{deviation / (int4 ? kInt4Deviation : kFp8Deviation)};
  return {type, static_cast<int>(part.rows()), read,
          [scale](int /*row*/, int /*code_index*/) { return scale; }};
}

RandomWeights::Bytes RandomWeights::numbers(DType type, float deviation) {
  Bytes& pool = numbers_[{type, deviation}];
  if (pool) return pool;
  const float most = std::sqrt(3.F) * deviation;
  std::vector<std::byte> bytes(kPoolElements * size_of(type));
  for (size_t i = 0; const float value : uniform_values(1, kPoolElements, -most, most)) {
    const uint32_t bits = bits_as(type, value);
    std::memcpy(&bytes[i++ * size_of(type)], &bits, size_of(type));
  }
  return pool = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
}

RandomWeights::Bytes RandomWeights::codes(bool int4) {
  Bytes& pool = codes_[int4 ? 1 : 0];
  if (pool) return pool;
  std::minstd_rand random;
  std::vector<std::byte> bytes(kPoolElements);
  for (std::byte& byte : bytes) {
    const size_t low = random();
    const size_t high = random();
    byte = static_cast<std::byte>(int4 ? (1 + low % 15) | (1 + high % 15) << 4
                                       : (kLeastFp8Code + low % kFp8Codes) | high % 2 << 7);
  }
  return pool = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
}

}  // namespace krait
