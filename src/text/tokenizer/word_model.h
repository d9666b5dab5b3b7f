#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/flat_index.h"
#include "text/tokenizer/vocabulary.h"

namespace krait {

struct Merge {
  TokenId left;
  TokenId right;
  TokenId result;
};

using SpelledMerge = std::array<std::string_view, 2>;

// An Error unless both parts of each merge and their sum are in the vocabulary.
std::vector<Merge> find_merges(const Vocabulary& vocabulary, std::span<const SpelledMerge> spelled);

struct WordModelSpec {
  Vocabulary vocabulary;
  std::vector<Merge> merges;   // the most urgent first
  bool whole_words = false;    // a word in the vocabulary is one token, whatever the merges would give
  bool split_words = true;     // false: any other word is unknown
  bool byte_fallback = false;  // a character that the vocabulary lacks is spelt with the tokens <0x00>...
  TokenId unknown = kNoToken;  // stands for what cannot be spelt, which is otherwise dropped
  bool fuse_unknown = false;   // one unknown token for a run of such characters
};

// Turns one word into tokens, by byte-pair encoding or by looking it up whole.
class WordModel {
 public:
  // Working memory, reused from word to word.
  struct Scratch {
    struct Symbol {
      TokenId id;  // kNoToken once merged into the one before
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a min-heap of rank << 32 | place of the left symbol
  };

  explicit WordModel(WordModelSpec spec);

  const Vocabulary& vocabulary() const { return spec_.vocabulary; }

  // Appends to `ids`, in O(n log n) of the word's size.
  void encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const;

 private:
  int32_t find_rank(TokenId left, TokenId right) const;
  void spell(std::string_view word, Scratch& scratch) const;
  void merge(Scratch& scratch) const;

  WordModelSpec spec_;
  FlatIndex ranks_;
  std::array<TokenId, 0x180> low_characters_;  // by code point; covers the byte-level alphabet
  std::array<TokenId, 256> byte_tokens_;
};

}  // namespace krait
