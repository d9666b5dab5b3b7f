#include "base/dtype.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace krait {

float load_as_float(DType type, const std::byte* array, size_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, array + index * size_of(type), size_of(type));
  if (type == DType::kF32) return std::bit_cast<float>(bits);
  if (type == DType::kBF16) return std::bit_cast<float>(bits << 16);

  const int exponent = static_cast<int>(bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

float e4m3_to_float(uint8_t bits) {
  const int exponent = bits >> 3 & 15;
  const int steps = exponent == 0 ? bits & 7 : (8 + (bits & 7)) << (exponent - 1);
  const float magnitude = (bits & 0x7F) == 0x7F ? NAN : static_cast<float>(steps) / 512;
  return bits >= 0x80 ? -magnitude : magnitude;
}

}  // namespace krait
