#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/flat_index.h"

namespace krait {

inline constexpr TokenId kMaxTokenId = (1 << 24) - 1;

// A string for each token id, all in one block of memory. Other ids have the empty string.
class TokenStrings {
 public:
  void set(TokenId id, std::string_view text);

  std::string_view operator[](TokenId id) const {
    if (static_cast<size_t>(id) >= places_.size()) return {};
    return {bytes_.data() + places_[id].offset, places_[id].size};
  }

  // One more than the largest id.
  TokenId size() const { return static_cast<TokenId>(places_.size()); }

 private:
  struct Place {
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  std::string bytes_;
  std::vector<Place> places_;
};

// The tokens of a model as its file spells them, looked up by id or by spelling.
class Vocabulary {
 public:
  Vocabulary() = default;
  explicit Vocabulary(TokenStrings spellings);

  const TokenStrings& spellings() const { return spellings_; }

  // kNoToken if there is none.
  TokenId find(std::string_view spelling) const;
  // The same for up to a few hundred at once, which is faster since their cache misses overlap.
  std::vector<TokenId> find_each(std::span<const std::string_view> wanted) const;

 private:
  TokenStrings spellings_;
  FlatIndex index_;
};

}  // namespace krait
