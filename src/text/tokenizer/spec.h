#pragma once

#include <string>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_decoder.h"
#include "text/tokenizer/word_model.h"

namespace krait {

// All that defines a tokenizer, whatever file it came from, in the order in which text meets it.
struct TokenizerSpec {
  // Each has the vocabulary's id for its content, or else the next free one. A repeated content keeps its
  // id and takes the later options.
  std::vector<AddedToken> added_tokens;
  std::vector<normalizer::Step> normalizers;
  std::vector<pre_tokenizer::Step> pre_tokenizers;
  WordModelSpec model;
  std::vector<TokenId> before_text;  // the special tokens that encoding adds when asked to
  std::vector<TokenId> after_text;
  TokenDecoder decoder;
  std::string eos_token;
};

}  // namespace krait
