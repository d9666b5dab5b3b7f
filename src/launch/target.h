#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace krait::launch {

// A compute capability or a CUDA version.
struct MajorMinor {
  int major = 0;
  int minor = 0;

  auto operator<=>(const MajorMinor&) const = default;
  std::string text() const;
};

enum class Platform : uint8_t { kCuda, kRocm, kCpu };

// What every SGLang version in the tables is built with on PyPI.
inline constexpr MajorMinor kDefaultCuda{13, 0};

struct Target {
  std::string name;
  Platform platform = Platform::kCuda;
  MajorMinor capability;
  int memory_gib = 0;              // 0 if not known
  MajorMinor cuda = kDefaultCuda;  // PyTorch's build, not the driver's or the toolkit's
  bool has_amx = true;             // known only of this machine

  // "h100 with CUDA 12.8"
  std::string text() const;
};

std::span<const Target> named_targets();

// A name such as h100, or a compute capability such as 9.0, sm90 or sm_100a.
Target parse_target(std::string_view text);

// 12.8, 13, 12.8.1, cu128 or cu13.
MajorMinor parse_cuda_version(std::string_view text);

// From a tag such as lmsysorg/sglang:v0.5.19-cu129.
std::optional<MajorMinor> cuda_of_image(std::string_view image);

}  // namespace krait::launch
