#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace krait {

// How a byte-level tokenizer cuts text into words, unless it has a pattern of its own.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Byte-level vocabularies spell each byte as one printable character: a space as U+0120, for example.

void to_byte_level(std::string_view bytes, std::string& spelling);

// Nothing if a character is outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view spelling);

}  // namespace krait
