#pragma once

#include <span>
#include <vector>

#include "text/tokenizer/spec.h"

namespace krait {

// Makes the tokenizer write spaces as SentencePiece does, and read them and byte tokens back.
void use_sentencepiece_spaces(pre_tokenizer::Prefix prefix, TokenizerSpec& spec);

// Every way to join two tokens into one of `results`, in the order of those.
std::vector<Merge> merges_into(std::span<const TokenId> results, const Vocabulary& vocabulary);

}  // namespace krait
