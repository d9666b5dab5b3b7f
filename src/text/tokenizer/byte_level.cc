#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

// Printable Latin-1 characters stand for themselves, and the other 68 bytes follow from U+0100 on.
struct Alphabet {
  std::array<uint16_t, 256> codes{};
  std::array<int16_t, 256 + 68> bytes{};  // -1 outside the alphabet

  constexpr Alphabet() {
    bytes.fill(-1);
    uint16_t spare = 256;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      codes[byte] = printable ? byte : spare++;
      bytes[codes[byte]] = byte;
    }
  }
};

constexpr Alphabet kAlphabet;

}  // namespace

void to_byte_level(std::string_view bytes, std::string& spelling) {
  spelling.clear();
  for (const char byte : bytes) {
    const uint16_t code = kAlphabet.codes[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0 | code >> 6);
      spelling += static_cast<char>(0x80 | (code & 0x3F));
    }
  }
}

std::optional<std::string> from_byte_level(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Character character = first_character(spelling);
    if (character.code >= kAlphabet.bytes.size() || kAlphabet.bytes[character.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kAlphabet.bytes[character.code]);
    spelling.remove_prefix(character.size);
  }
  return bytes;
}

}  // namespace krait
