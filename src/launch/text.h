#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace krait::launch {

// Looks like a space, and comes along when a command is copied from a web page.
inline constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

// The pieces of `text` between separators, less the empty ones. Tables list their values this way.
std::vector<std::string_view> split(std::string_view text, char separator = ' ');
bool lists(std::string_view list, std::string_view word);

// "a, b or c", with `last` as "or".
std::string join(std::span<const std::string_view> items, std::string_view last);
std::string join(std::span<const std::string> items, std::string_view last);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Text for one line of a terminal: control characters are escaped, and what is very long is cut.
std::string printable(std::string_view text);

// Lines of at most 100 columns. The first is indented by `indent`, the others by `hanging` if that is more.
std::string wrap(std::string_view text, size_t indent, size_t hanging = 0);

// The candidate that the fewest edits, and at most `max_edits`, turn `word` into. Empty if there is none.
std::string_view closest(std::string_view word, std::span<const std::string_view> candidates,
                         size_t max_edits);

}  // namespace krait::launch
