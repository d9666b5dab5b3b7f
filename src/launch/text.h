#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace krait {

// The pieces of `text` between separators, less the empty ones. Tables list their values this way.
std::vector<std::string_view> split(std::string_view text, char separator = ' ');
bool lists(std::string_view list, std::string_view word);

// "a, b or c", with `last` as "or".
std::string join(std::span<const std::string_view> items, std::string_view last);
std::string join(std::span<const std::string> items, std::string_view last);

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Text for one line of a terminal: control characters are escaped, and what is very long is cut.
std::string printable(std::string_view text);

// The candidate that the fewest edits, and at most `max_edits`, turn `word` into. Empty if there is none.
std::string_view closest(std::string_view word, std::span<const std::string_view> candidates,
                         size_t max_edits);

}  // namespace krait
