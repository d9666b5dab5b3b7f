#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace krait {

// Byte-level vocabularies spell each byte as one printable character: a space as U+0120, for example.

void to_byte_level(std::string_view bytes, std::string& spelling);

// Nothing if a character is outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view spelling);

}  // namespace krait
