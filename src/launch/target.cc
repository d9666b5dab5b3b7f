#include "launch/target.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "launch/flags/flag.h"
#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr size_t kMaxNumberBytes = 12;

// "12.8" or "12.8.1". Without a dot, the last of `joined_digits` or more digits is the minor number.
std::optional<MajorMinor> parse_major_minor(std::string_view text, size_t joined_digits) {
  if (text.empty() || text.size() > kMaxNumberBytes || text[0] == '.' ||
      text.find_first_not_of("0123456789.") != std::string_view::npos) {
    return std::nullopt;
  }
  const std::vector<std::string_view> parts = split(text, '.');
  const auto number = [&](size_t i) {
    return static_cast<int>(std::min<int64_t>(*parse_integer(parts[i]), 9999));
  };
  if (parts.size() > 1) return MajorMinor{number(0), number(1)};
  if (parts[0].size() < joined_digits) return MajorMinor{number(0), 0};
  return MajorMinor{number(0) / 10, number(0) % 10};
}

std::optional<MajorMinor> cuda_version(std::string_view text) {
  for (const std::string_view prefix : {"cuda", "cu"}) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  }
  const std::optional<MajorMinor> version = parse_major_minor(text, 3);
  return version && version->major >= 9 && version->major < 100 ? version : std::nullopt;
}

}  // namespace

std::string MajorMinor::text() const { return fmt::format("{}.{}", major, minor); }

std::string Target::text() const {
  return platform == Platform::kCuda ? fmt::format("{} with CUDA {}", name, cuda.text()) : name;
}

std::span<const Target> named_targets() {
  static const std::array<Target, 9> targets = {{
      {"a100", Platform::kCuda, {8, 0}, 80},
      {"h100", Platform::kCuda, {9, 0}, 80},
      {"h200", Platform::kCuda, {9, 0}, 140},
      {"b200", Platform::kCuda, {10, 0}, 179},
      {"b300", Platform::kCuda, {10, 3}, 268},
      {"rtx5090", Platform::kCuda, {12, 0}, 32},
      {"gb10", Platform::kCuda, {12, 1}, 119},
      {"mi300x", Platform::kRocm, {}, 192},
      {"cpu", Platform::kCpu},
  }};
  return targets;
}

Target parse_target(std::string_view text) {
  std::string name = lower_case(text);
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  const std::span<const Target> targets = named_targets();
  if (const auto named = std::ranges::find(targets, name, &Target::name); named != targets.end())
    return *named;

  std::string_view number = name;
  if (number.starts_with("sm")) number.remove_prefix(2);
  if (number.ends_with('a') || number.ends_with('f')) number.remove_suffix(1);
  const std::optional<MajorMinor> capability = parse_major_minor(number, 2);
  if (!capability || capability->major < 5 || capability->major > 20 || capability->minor > 9) {
    std::vector<std::string_view> names;
    for (const Target& target : targets) names.push_back(target.name);
    names.emplace_back("a compute capability such as 8.9");
    throw Error("{:?} is not a target; choose {}", text, join(names, "or"));
  }
  return {fmt::format("sm{}{}", capability->major, capability->minor), Platform::kCuda, *capability};
}

MajorMinor parse_cuda_version(std::string_view text) {
  const std::optional<MajorMinor> version = cuda_version(lower_case(text));
  if (!version) throw Error("{:?} is not a CUDA version such as 12.8", text);
  return *version;
}

std::optional<MajorMinor> cuda_of_image(std::string_view image) {
  image = image.substr(0, image.find('@'));
  const size_t colon = image.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  for (const std::string_view part : split(image.substr(colon + 1), '-')) {
    if (!part.starts_with("cu")) continue;
    if (const std::optional<MajorMinor> version = cuda_version(part)) return version;
  }
  return std::nullopt;
}

}  // namespace krait::launch
