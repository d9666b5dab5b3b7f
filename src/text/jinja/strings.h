#pragma once

#include <optional>

#include "text/jinja/value.h"

// Python's string operations. Each byte of a result has the origin of the byte that it came from.
namespace krait::jinja {

enum class Side : uint8_t { kLeft, kRight, kBoth };

// In bytes.
std::optional<size_t> find(const Text& text, const Text& part, size_t from);
std::optional<size_t> find_last(const Text& text, const Text& part);

// `characters` and `separator` are strings, or None for white space. A negative limit is no limit.
Text strip(const Text& text, const Value& characters, Side side);
List split(const Text& text, const Value& separator, int64_t limit, Side from);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);
Text join(const List& items, const Text& separator);

Text lower(const Text& text);
Text upper(const Text& text);
Text capitalize(const Text& text);
// Gives `initial` case to each character for which the one before satisfies `parts_words`.
Text title(const Text& text, Case initial, bool (*parts_words)(char32_t));
// Whether there are cased characters, and all are in that case.
bool is_all_lower(const Text& text);
bool is_all_upper(const Text& text);

// Leaves markup as it is.
Text escape_html(const Text& text);
// A string as it is, or a number of spaces.
Text indentation(const Value& width);

}  // namespace krait::jinja
