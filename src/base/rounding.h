#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"
#include "base/philox.h"

// Stochastic rounding of recurrent state to 16 bits. This is the definition; every back end gives its bits.
namespace krait {

struct NarrowFloat {
  int cut_bits;        // of a float32's significand, that the type lacks
  float least_normal;  // 0 if its subnormals are those of float32
  float largest;
};

constexpr NarrowFloat narrow_float(DType type) {
  return type == DType::kF16 ? NarrowFloat{13, 0x1p-14F, 65504} : NarrowFloat{16, 0, 0x1.FEp127F};
}

// One of the two values of `type` around `value`, the nearer one the more often, so that the mean over
// `noise` is `value`. A finite value must be no larger than the type's largest.
constexpr float round_stochastically(float value, DType type, uint16_t noise) {
  const NarrowFloat narrow = narrow_float(type);
  const uint32_t sign = std::bit_cast<uint32_t>(value) & 0x80000000;
  const auto size = std::bit_cast<float>(std::bit_cast<uint32_t>(value) ^ sign);
  if (!(size <= narrow.largest)) return value;
  // Subnormals are spaced as the smallest normal numbers are, so they are rounded among those.
  const float lift = size < narrow.least_normal ? narrow.least_normal : 0;
  const uint32_t bits = std::bit_cast<uint32_t>(size + lift) + (noise >> (16 - narrow.cut_bits));
  const float rounded = std::bit_cast<float>(bits >> narrow.cut_bits << narrow.cut_bits) - lift;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) | sign);
}

// The noise depends on which element of which layer is written at which position, and on nothing else: not on
// the request, its slot or its batch.
struct NoiseSite {
  static constexpr uint64_t kSeed = 0x4B72616974;
  static constexpr int kValuesPerDraw = 8;
  static constexpr uint16_t kNearest = 0x8000;  // the noise with no rounds, for measuring what rounding gains

  uint32_t layer = 0;
  uint32_t head = 0;
  uint32_t position = 0;  // the number of tokens that the state holds
  int rounds = 10;

  constexpr PhiloxWords counter(uint32_t key_index, uint32_t value_index) const {
    return {value_index / kValuesPerDraw, key_index, position, layer << 16 | head};
  }

  constexpr uint16_t noise(uint32_t key_index, uint32_t value_index) const {
    if (rounds == 0) return kNearest;
    const PhiloxWords words = philox(counter(key_index, value_index), kSeed, rounds);
    return static_cast<uint16_t>(words[value_index % kValuesPerDraw / 2] >> (value_index % 2 * 16));
  }
};

}  // namespace krait
