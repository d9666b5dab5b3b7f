#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace krait::launch {

// The versions of SGLang that the tables describe, oldest first. 0132848 is a commit.
enum class Version : uint8_t { k0_5_18, k0132848, k0_5_19, k0_5_20, k0_5_21, k0_5_22, k0_5_23, k1_0_1 };

inline constexpr std::array<std::string_view, 8> kVersionNames = {"0.5.18", "0132848", "0.5.19", "0.5.20",
                                                                  "0.5.21", "0.5.22",  "0.5.23", "1.0.1"};
inline constexpr Version kOldestVersion{0};
inline constexpr Version kNewestVersion{kVersionNames.size() - 1};

struct Versions {
  Version first = kOldestVersion;
  Version last = kNewestVersion;

  constexpr bool contains(Version version) const { return first <= version && version <= last; }
  constexpr bool overlaps(Versions other) const { return first <= other.last && other.first <= last; }
  bool operator==(const Versions&) const = default;
};

constexpr Versions since(Version first) { return {first, kNewestVersion}; }
constexpr Versions until(Version last) { return {kOldestVersion, last}; }

constexpr std::string_view name_of(Version version) { return kVersionNames[static_cast<size_t>(version)]; }
std::string describe(Versions versions);

// Also takes a leading v, a .post suffix, the commit's longer hash and "latest".
Version parse_version(std::string_view name);

}  // namespace krait::launch
