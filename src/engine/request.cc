#include "engine/request.h"

namespace krait {
namespace {

constexpr float kLargestFloat = std::numeric_limits<float>::max();
// Logits that are divided by less could overflow.
constexpr float kLeastRepetitionPenalty = 1e-6F;

template <class T>
void check_range(std::string_view name, T value, T least, T most) {
  if (!(value >= least && value <= most)) {
    throw Error("{} must be from {} to {}, not {}", name, least, most, value);
  }
}

void check_count(std::string_view things, size_t count, size_t most) {
  if (count > most) throw Error("the request has {} {}, and the limit is {}", count, things, most);
}

void check_filter(const SamplingFilter& filter) {
  if (!(filter.temperature >= 0 && filter.temperature <= kLargestFloat)) {
    throw Error("temperature must be 0 or more, not {}", filter.temperature);
  }
  if (!(filter.top_p > 0 && filter.top_p <= 1)) {
    throw Error("top_p must be above 0 and at most 1, not {}", filter.top_p);
  }
  if (filter.top_k < 0) throw Error("top_k must be positive, or -1 to keep all, not {}", filter.top_k);
  check_range("min_p", filter.min_p, 0.F, 1.F);
}

void check_stops(const SamplingParams& sampling, int vocab_size) {
  if (sampling.max_new_tokens < 0) {
    throw Error("the limit on new tokens must be 0 or more, not {}", sampling.max_new_tokens);
  }
  check_range("the least number of new tokens", sampling.min_new_tokens, 0, sampling.max_new_tokens);
  check_count("stop strings", sampling.stop_strings.size(), kMaxStopStrings);
  for (const std::string& stop : sampling.stop_strings) {
    check_count("bytes in a stop string", stop.size(), kMaxStopStringBytes);
  }
  check_count("stop tokens", sampling.stop_tokens.size(), kMaxStopTokens);
  check_tokens("stop_token_ids", sampling.stop_tokens, vocab_size);
}

void check_prompt(const Request& request, const RunnerLimits& limits) {
  if (request.prompt.empty()) throw Error("the prompt is empty");
  const size_t least_output = request.sampling.max_new_tokens > 0 ? 1 : 0;
  if (request.prompt.size() + least_output > static_cast<size_t>(limits.context_length)) {
    throw ContextOverflow(
        "This model's maximum context length is {} tokens. However, the prompt has {} tokens, which leaves "
        "no room for a reply",
        limits.context_length, request.prompt.size());
  }
  check_tokens("the prompt", request.prompt, limits.vocab_size);
}

// Returns how many log-probabilities of the prompt one choice gives.
size_t check_logprobs(const LogprobParams& logprobs, int prompt_length, int vocab_size) {
  check_range("the number of top log-probabilities", logprobs.top, 0, kMaxLogprobsPerToken);
  check_count("tokens to score", logprobs.named.size(), kMaxLogprobsPerToken);
  check_tokens("token_ids_logprob", logprobs.named, vocab_size);
  const int start = logprobs.prompt_start.value_or(prompt_length);
  check_range("logprob_start_len", start, 0, prompt_length);
  return (prompt_length - start) * (1 + logprobs.top + logprobs.named.size());
}

}  // namespace

void check_tokens(std::string_view name, std::span<const TokenId> tokens, int vocab_size) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocab_size) {
      throw Error("token id {} in {} is outside the vocabulary of {} tokens", token, name, vocab_size);
    }
  }
}

void check_sampling(const SamplingParams& sampling, int vocab_size) {
  check_filter(sampling.filter);
  check_range("presence_penalty", sampling.presence_penalty, -2.F, 2.F);
  check_range("frequency_penalty", sampling.frequency_penalty, -2.F, 2.F);
  check_range("repetition_penalty", sampling.repetition_penalty, kLeastRepetitionPenalty, 2.F);
  check_count("biased tokens", sampling.logit_bias.size(), kMaxBiasedTokens);
  for (const TokenBias& entry : sampling.logit_bias) {
    check_tokens("logit_bias", {&entry.token, 1}, vocab_size);
    check_range("a logit_bias", entry.bias, -1e30F, 1e30F);
  }
  check_range("n", sampling.choices, 1, kMaxChoices);
  check_stops(sampling, vocab_size);
}

void check_requests(std::span<const Request> requests, const RunnerLimits& limits) {
  if (requests.empty()) throw Error("the prompt is empty");
  size_t prompt_logprobs = 0;
  for (const Request& request : requests) {
    check_sampling(request.sampling, limits.vocab_size);
    check_prompt(request, limits);
    if (request.grammar && request.sampling.min_new_tokens > 0)
      throw Error("a least number of new tokens cannot be combined with a grammar, which may end sooner");
    if (!request.logprobs) continue;
    prompt_logprobs +=
        request.sampling.choices *
        check_logprobs(*request.logprobs, static_cast<int>(request.prompt.size()), limits.vocab_size);
  }
  check_count("sequences (prompts times n)", count_sequences(requests), kMaxSequences);
  check_count("prompt log-probabilities", prompt_logprobs, kMaxPromptLogprobs);
}

size_t count_sequences(std::span<const Request> requests) {
  size_t count = 0;
  for (const Request& request : requests) count += request.sampling.choices;
  return count;
}

}  // namespace krait
