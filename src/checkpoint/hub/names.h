#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace krait {

// Names from the user, the hub and a model's index become paths in the cache, so each is checked first.

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

// "owner/name" or "name", by the hub's rules.
bool is_repository_name(std::string_view name);

// A relative path that stays inside the folder that it is joined to, with no control characters.
bool is_inner_path(std::string_view path);

bool is_hex_digest(std::string_view text, size_t digits);

std::string lower_case(std::string_view text);

}  // namespace krait
