#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/prompt.h"

namespace krait {

struct TokenDecoder;
struct TokenizerSpec;

// Text to token ids and back, equal to Hugging Face's tokenizers. Any number of threads may use one at
// once, and copies share their tables.
class Tokenizer {
 public:
  // Reads tokenizer.json and, as transformers' AutoTokenizer does, the files beside it that amend it.
  // A GGUF file may stand for the folder.
  static Tokenizer from_checkpoint(const std::filesystem::path& folder);

  // Each byte is the token of its own number.
  static Tokenizer of_bytes();

  explicit Tokenizer(TokenizerSpec spec);

  // Special tokens in the text become their ids. `add_special_tokens` adds those that the model wants
  // around a text, such as a first one. Text that is not UTF-8 is refused with an Error.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;

  // Adds no tokens. A special token that overlaps a quoted range stays text.
  std::vector<TokenId> encode(const Prompt& prompt) const;

  // Always valid UTF-8: bytes that form no character become U+FFFD.
  std::string decode(std::span<const TokenId> ids, bool skip_special) const;

  // What a token stands for in the middle of a text, perhaps only part of a character. Empty for an id
  // that the tokenizer lacks, as in a model's padded vocabulary.
  std::string_view token_bytes(TokenId id) const;

  // The token that the vocabulary or the added tokens spell as `text`, or kNoToken.
  TokenId find_token(std::string_view text) const;

  bool is_special(TokenId id) const;

  // The tokenizer's end-of-sequence token, or kNoToken.
  TokenId eos_token() const;

  // One more than the largest id.
  size_t size() const;

 private:
  friend class Detokenizer;
  struct Parts;

  const TokenDecoder& decoder() const;
  std::string_view spelling(TokenId id) const;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace krait
