#include "text/tokenizer/token_decoder.h"

#include <charconv>
#include <cstdint>

#include "text/tokenizer/byte_level.h"

namespace krait {
namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  if (from.empty()) return;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

std::string TokenDecoder::to_bytes(std::string_view spelling, bool is_first) const {
  std::string bytes(spelling);
  if (is_first) replace_all(bytes, dropped_from_first, "");
  for (const auto& [from, to] : replacements) replace_all(bytes, from, to);
  if (byte_level) bytes = from_byte_level(bytes).value_or(bytes);
  if (byte_fallback && bytes.size() == 6 && bytes.starts_with("<0x") && bytes.ends_with('>')) {
    uint8_t byte = 0;
    if (std::from_chars(&bytes[3], &bytes[5], byte, 16).ptr == &bytes[5])
      bytes.assign(1, static_cast<char>(byte));
  }
  if (!is_first) bytes.insert(0, separator);
  return bytes;
}

}  // namespace krait
