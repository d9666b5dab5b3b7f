#include "text/tokenizer/sentencepiece.h"

#include <algorithm>

#include "base/error.h"

namespace krait {
namespace {

constexpr size_t kMaxPieceBytes = 2048;  // SentencePiece allows 512 characters

}  // namespace

void use_sentencepiece_spaces(pre_tokenizer::Prefix prefix, TokenizerSpec& spec) {
  spec.normalizers.clear();
  spec.pre_tokenizers = {pre_tokenizer::MarkSpaces{"\u2581", prefix}};
  spec.decoder = {.replacements = {{"\u2581", " "}},
                  .byte_fallback = true,
                  .stripped_spaces = prefix == pre_tokenizer::Prefix::kNever ? 0U : 1U};
}

std::vector<Merge> merges_into(std::span<const TokenId> results, const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  for (const TokenId result : results) {
    const std::string_view spelling = vocabulary.spellings()[result];
    if (spelling.size() > kMaxPieceBytes)
      throw Error("token {} is longer than {} bytes", result, kMaxPieceBytes);
    const auto known = std::ssize(merges);
    for (size_t cut = 1; cut < spelling.size(); ++cut) {
      const TokenId left = vocabulary.find(spelling.substr(0, cut));
      const TokenId right = left == kNoToken ? kNoToken : vocabulary.find(spelling.substr(cut));
      if (right != kNoToken) merges.push_back({left, right, result});
    }
    // As transformers orders them, which matters in a run of one character.
    std::ranges::sort(merges.begin() + known, merges.end(), {}, &Merge::left);
  }
  return merges;
}

}  // namespace krait
