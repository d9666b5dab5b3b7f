#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace krait {

// Objects keep their keys' order, which chat templates print. Looking a key up takes linear time.
using Json = nlohmann::ordered_json;

inline constexpr size_t kMaxJsonDepth = 128;
inline constexpr size_t kMaxJsonFileBytes = size_t{128} << 20;

// Parses in time linear in the text. An Error names `source` and the place of the fault.
Json parse_json(std::string_view text, std::string_view source);

// Like parse_json, and passes over a byte order mark and comments. Python's Infinity becomes 1e308.
Json read_json_file(const std::filesystem::path& path);

}  // namespace krait
