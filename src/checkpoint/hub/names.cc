#include "checkpoint/hub/names.h"

#include <algorithm>
#include <cctype>

namespace krait {
namespace {

constexpr size_t kMaxNameSize = 96;

bool is_name(std::string_view name) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto is_allowed = [&](char letter) { return is_word(letter) || letter == '-' || letter == '.'; };
  return !name.empty() && name.size() <= kMaxNameSize && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, is_allowed) && !name.contains("--") && !name.contains("..");
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const size_t slash = name.find('/');
  return is_name(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_name(name.substr(slash + 1)));
}

bool is_inner_path(std::string_view path) {
  if (std::ranges::any_of(path, [](unsigned char byte) { return std::iscntrl(byte) != 0; })) return false;
  while (true) {
    const size_t slash = path.find('/');
    const std::string_view part = path.substr(0, slash);
    if (part.empty() || part == "." || part == "..") return false;
    if (slash == std::string_view::npos) return true;
    path.remove_prefix(slash + 1);
  }
}

bool is_hex_digest(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

}  // namespace krait
