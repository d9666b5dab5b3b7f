#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cache/prefix.h"
#include "engine/runner.h"
#include "grammar/grammar.h"

namespace krait {

// Limits on one submission.
inline constexpr int kMaxSequences = 1024;  // prompts times choices
inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxStopStrings = 64;
inline constexpr int kMaxStopStringBytes = 1024;
inline constexpr int kMaxStopTokens = 1024;
inline constexpr int kMaxBiasedTokens = 16384;
inline constexpr int kMaxLogprobsPerToken = 4096;     // the most likely and the named tokens, each
inline constexpr int kMaxPromptLogprobs = 4'000'000;  // over all prompts and choices

struct TokenBias {
  TokenId token = kNoToken;
  float bias = 0;
};

struct SamplingParams {
  SamplingFilter filter;
  // The penalties count the tokens of the output and not those of the prompt, as in SGLang.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::vector<TokenBias> logit_bias;
  std::optional<uint64_t> seed;
  int choices = 1;

  int max_new_tokens = std::numeric_limits<int>::max();  // the end of the context stops it too
  int min_new_tokens = 0;                                // until then, no stop token is drawn
  std::vector<std::string> stop_strings;
  std::vector<TokenId> stop_tokens;
  bool ignore_eos = false;
  bool keep_stop_text = false;
  bool skip_special_tokens = true;
  std::vector<TokenId> shown_tokens;  // special tokens that are not skipped, since a parser needs them
};

struct LogprobParams {
  std::optional<int> prompt_start;  // also score the prompt's tokens after this position
  int top = 0;                      // the most likely tokens to give at each position
  std::vector<TokenId> named;       // tokens to score at each position
};

// What every API and front end asks of the engine.
struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  std::optional<LogprobParams> logprobs;
  std::string cache_salt;           // only requests with the same one share cached prefixes
  std::vector<Landmark> landmarks;  // places in the prompt that later requests are expected to start from
  std::shared_ptr<const Grammar> grammar;  // that the output keeps to, if any
};

// The prompt leaves no room in the context. Clients react to this one, by shortening a conversation.
class ContextOverflow : public Error {
 public:
  using Error::Error;
};

// These throw an Error that names the first value out of range.
void check_tokens(std::string_view name, std::span<const TokenId> tokens, int vocab_size);
void check_sampling(const SamplingParams& sampling, int vocab_size);
void check_requests(std::span<const Request> requests, const RunnerLimits& limits);

size_t count_sequences(std::span<const Request> requests);

}  // namespace krait
