#include "text/tokenizer/detokenizer.h"

#include <utility>

#include "text/tokenizer/token_decoder.h"
#include "text/tokenizer/unicode.h"

namespace krait {

Detokenizer::Detokenizer(Tokenizer tokenizer, bool skip_special)
    : tokenizer_(std::move(tokenizer)),
      skip_special_(skip_special),
      spaces_to_strip_(tokenizer_.decoder().stripped_spaces) {}

std::string Detokenizer::push(TokenId id) {
  const std::string_view spelling = tokenizer_.spelling(id);
  if (spelling.empty() || (skip_special_ && tokenizer_.is_special(id))) return {};
  if (std::exchange(is_first_, false)) {
    held_ += tokenizer_.decoder().to_bytes(spelling, true);
  } else {
    held_ += tokenizer_.token_bytes(id);
  }
  return release(false);
}

std::string Detokenizer::finish() { return release(true); }

std::string Detokenizer::release(bool is_last) {
  std::string_view rest = held_;
  for (; spaces_to_strip_ > 0 && rest.starts_with(' '); --spaces_to_strip_) rest.remove_prefix(1);
  if (!rest.empty()) spaces_to_strip_ = 0;

  std::string text;
  while (true) {
    const size_t valid = valid_utf8_size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Utf8Character bad = first_character(rest);
    if (bad.status == Utf8Character::Status::kUnfinished && !is_last) break;
    text += "\uFFFD";
    // Hugging Face writes one for each bad byte token, but one for a whole cut byte-level character.
    rest.remove_prefix(tokenizer_.decoder().byte_fallback ? 1 : bad.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

}  // namespace krait
