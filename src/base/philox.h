#pragma once

#include <array>
#include <cstdint>

namespace krait {

using PhiloxWords = std::array<uint32_t, 4>;

inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

// Philox-4x32 (Salmon et al., 2011): four random words that depend on the counter and the key alone.
constexpr PhiloxWords philox(PhiloxWords counter, uint64_t key, int rounds = 10) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < rounds; ++round) {
    const uint64_t first = uint64_t{kPhiloxMultiplier0} * counter[0];
    const uint64_t second = uint64_t{kPhiloxMultiplier1} * counter[2];
    counter = {static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key_low, static_cast<uint32_t>(second),
               static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key_high, static_cast<uint32_t>(first)};
    key_low += kPhiloxKeyStep0;
    key_high += kPhiloxKeyStep1;
  }
  return counter;
}

// Uniform in [0, 1).
constexpr double uniform_from(const PhiloxWords& words) {
  return static_cast<double>(((uint64_t{words[0]} << 32) | words[1]) >> 11) * 0x1p-53;
}

}  // namespace krait
