#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "engine/output.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {

// kLead and kTrail are the two bytes of "é".
inline constexpr TokenId kEos = 0, kA = 2, kB = 3, kC = 4, kAb = 5, kBca = 6, kLead = 7, kTrail = 8,
                         kTurn = 9;
inline constexpr int kVocabSize = 10;

inline const Tokenizer& small_tokenizer() {
  static const Tokenizer tokenizer = [] {
    const std::filesystem::path folder = fmt::format("{}/krait-vocabulary-{}", testing::TempDir(), getpid());
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "tokenizer.json") << R"({
      "added_tokens": [{"id": 0, "content": "</s>", "special": true},
                       {"id": 9, "content": "<turn>", "special": true}],
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "merges": [], "vocab": {
        "</s>": 0, "!": 1, "a": 2, "b": 3, "c": 4, "ab": 5, "bca": 6, "Ã": 7, "©": 8, "<turn>": 9}}})";
    Tokenizer read = Tokenizer::from_checkpoint(folder);
    std::filesystem::remove_all(folder);
    return read;
  }();
  return tokenizer;
}

inline std::vector<TokenId> ids_of(const Output& output) {
  std::vector<TokenId> ids;
  ids.reserve(output.tokens.size());
  for (const OutputToken& token : output.tokens) ids.push_back(token.id);
  return ids;
}

}  // namespace krait
