#include "engine/generation.h"

#include <algorithm>
#include <utility>

namespace krait {
namespace {

using enum Finish::Reason;

// Below this, SGLang too takes the most likely token.
constexpr float kLeastTemperature = 1e-6F;

std::vector<TokenId> stop_tokens_of(const SamplingParams& sampling, std::span<const TokenId> eos_tokens) {
  std::vector<TokenId> tokens = sampling.stop_tokens;
  if (!sampling.ignore_eos) tokens.insert(tokens.end(), eos_tokens.begin(), eos_tokens.end());
  return tokens;
}

}  // namespace

Generation::Drawing::Drawing(const SamplingParams& sampling, const GenerationContext& context)
    : stop_tokens(stop_tokens_of(sampling, context.eos_tokens)),
      adjuster(sampling, stop_tokens),
      transcript(sampling, context.tokenizer) {}

Generation::Generation(std::shared_ptr<const Request> request, uint64_t seed,
                       const GenerationContext& context)
    : request_(std::move(request)), context_(context), seed_(seed) {
  length = prompt_length();
  max_length_ = length + std::min(request_->sampling.max_new_tokens, context.limits.context_length - length);
  next_scored_ = request_->logprobs ? request_->logprobs->prompt_start.value_or(length) + 1 : length;
}

void Generation::fill_step(const Chunk& chunk, std::vector<TokenId>& tokens,
                           std::vector<TokenQuery>& queries) {
  const std::vector<TokenId>& prompt = request_->prompt;
  for (int position = chunk.first_position; position < chunk.first_position + chunk.token_count; ++position) {
    const int row = static_cast<int>(tokens.size());
    tokens.push_back(position < prompt_length() ? prompt[position]
                                                : drawn_tokens_[position - prompt_length()]);
    // After a preemption, the positions that were scored before are passed over.
    if (position + 1 == next_scored_ && next_scored_ < prompt_length()) {
      queries.push_back(score_query(row, output_.prompt.emplace_back(OutputToken{prompt[next_scored_++]})));
    } else if (position + 1 == length && length < max_length_) {
      queries.push_back(draw_query(row));
    }
  }
}

void Generation::accept(std::span<const TokenLogprob> answers) {
  output_.preemptions = preemptions;
  if (std::ranges::count(answers, kNoToken, &TokenLogprob::token) > 0) {
    return fail("no token can be chosen: the model's logits are not finite, or every token is banned");
  }
  const bool drew = pending() == 0 && length < max_length_;
  const std::span<OutputToken> scored = std::span(output_.prompt).last(answers.size() - (drew ? 1 : 0));
  for (size_t i = 0; i < scored.size(); ++i) scored[i].logprob = answers[i].logprob;
  if (pending() > 0) return;

  if (drawn_tokens_.empty()) output_.first_token_time = Clock::now();
  if (drew) {
    append(answers.back());
  } else {
    output_.finish.reason = kLength;
  }
}

void Generation::fail(std::string cause) {
  output_.finish = {.reason = kFailure, .detail = std::move(cause)};
}

// The runner writes straight into the token's lists, whose storage stays put when the token is moved.
TokenQuery Generation::score_query(int row, OutputToken& token) const {
  if (const std::optional<LogprobParams>& logprobs = request_->logprobs) {
    token.top.resize(std::min(logprobs->top, context_.limits.vocab_size));
    for (const TokenId named : logprobs->named) token.named.push_back({.token = named});
  }
  return {.row = row,
          .given = token.id,
          .wants_logprob = request_->logprobs.has_value(),
          .top = token.top,
          .scored = token.named};
}

TokenQuery Generation::draw_query(int row) {
  if (!drawing_) drawing_.emplace(request_->sampling, context_);
  TokenQuery query = score_query(row, next_token_);
  query.filter = request_->sampling.filter;
  if (query.filter.temperature < kLeastTemperature) query.filter.temperature = 0;
  if (query.filter.top_k >= context_.limits.vocab_size) query.filter.top_k = 0;
  query.adjustments = drawing_->adjuster.adjustments();
  query.seed = seed_;
  query.draw = drawn_tokens_.size();
  return query;
}

void Generation::append(TokenLogprob drawn) {
  drawn_tokens_.push_back(drawn.token);
  ++length;
  drawing_->adjuster.count_output(drawn.token);

  Finish::Reason ending = length == max_length_ ? kLength : kRunning;
  if (std::ranges::count(drawing_->stop_tokens, drawn.token) > 0) ending = kStopToken;
  const size_t size_before = output_.text.size();
  output_.finish = drawing_->transcript.push(drawn.token, ending, output_.text);

  const size_t text_end = next_token_.text_end + output_.text.size() - size_before;
  next_token_.id = drawn.token;
  next_token_.logprob = drawn.logprob;
  next_token_.text_end = text_end;
  output_.tokens.push_back(std::exchange(next_token_, {.text_end = text_end}));
}

}  // namespace krait
