#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "text/prompt.h"

namespace krait {

// A token that is found in the text before the text is cut into words.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // looked for after normalization
  bool single_word = false;  // not next to a letter or digit
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;
  TokenId id = kNoToken;  // given by the Tokenizer
};

class AddedTokenFinder {
 public:
  struct Match {
    ByteRange range;
    TokenId id;
  };

  void add(const AddedToken& token);

  // From left to right, the longest at each place. Passes over special tokens that overlap `quoted`.
  std::vector<Match> find_all(std::string_view text, std::span<const ByteRange> quoted) const;

 private:
  // `plain_size` bytes of `text` precede the first quoted one.
  const AddedToken* longest_prefix(std::string_view text, size_t plain_size) const;

  std::vector<AddedToken> tokens_;
  // A trie, whose root is node 0.
  std::array<bool, 256> first_bytes_{};
  std::unordered_map<uint64_t, int32_t> children_;  // by node << 8 | byte
  std::vector<int32_t> token_at_{-1};               // [node]: a place in tokens_, or -1
};

}  // namespace krait
