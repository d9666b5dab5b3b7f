#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace krait::launch {

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;
// How far variables and YAML aliases may multiply a file's text.
inline constexpr size_t kMaxExpandedBytes = size_t{64} << 20;
inline constexpr int kMaxSourceDepth = 64;

// A script or a YAML file, with no byte order mark and every line ended by \n.
std::string read_source_text(const std::filesystem::path& path);

}  // namespace krait::launch
