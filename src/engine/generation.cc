#include "engine/generation.h"

#include <algorithm>
#include <utility>

namespace krait {
namespace {

using enum Finish::Reason;

constexpr const char* kNoChoice =
    "no token can be chosen: the model's logits are not finite, or every token is banned";

// Nothing can follow the end of a grammar, so `ignore_eos` has no effect with one.
std::vector<TokenId> stop_tokens_of(const Request& request, std::span<const TokenId> eos_tokens) {
  std::vector<TokenId> tokens = request.sampling.stop_tokens;
  if (!request.sampling.ignore_eos || request.grammar) tokens.append_range(eos_tokens);
  return tokens;
}

}  // namespace

Generation::Drawing::Drawing(const Request& request, const GenerationContext& context)
    : stop_tokens(stop_tokens_of(request, context.eos_tokens)),
      adjuster(request.sampling, stop_tokens),
      transcript(request.sampling, context.tokenizer),
      tokens(request.prompt) {
  if (request.grammar) constraint.emplace(*request.grammar, stop_tokens, context.limits.vocab_size);
}

Generation::Generation(std::shared_ptr<const Request> request, uint64_t seed,
                       const GenerationContext& context)
    : request_(std::move(request)), context_(context), seed_(seed) {
  tokens = request_->prompt;
  cache_salt = request_->cache_salt;
  landmarks = request_->landmarks;
  max_length =
      length() + std::min(request_->sampling.max_new_tokens, context.limits.context_length - length());
  if (request_->logprobs && request_->logprobs->prompt_start.value_or(length()) < length() - 1)
    most_reused = *request_->logprobs->prompt_start;
}

void Generation::fill_step(const Chunk& chunk, std::vector<TokenId>& step_tokens,
                           std::vector<TokenQuery>& queries) {
  for (int position = chunk.first_position; position < chunk.end(); ++position) {
    const int row = static_cast<int>(step_tokens.size());
    step_tokens.push_back(tokens[position]);
    // After a preemption, the positions that were scored before are passed over.
    if (position == most_reused) {
      queries.push_back(score_query(row, output_.prompt.emplace_back(OutputToken{tokens[position + 1]})));
      most_reused = position + 2 < prompt_length() ? position + 1 : INT_MAX;
    } else if (position + 1 == length() && length() < max_length) {
      add_draw_queries(row, chunk.drafts, queries);
    }
  }
  step_tokens.append_range(chunk.drafts);
}

int Generation::accept(const Chunk& chunk, std::span<const TokenLogprob> answers) {
  output_.preemptions = preemptions;
  output_.cached_tokens = reused;
  const bool is_read = chunk.end() == length();
  const auto draws = answers.last(is_read && length() < max_length ? 1 + chunk.drafts.size() : 0);
  const std::span<OutputToken> scored = std::span(output_.prompt).last(answers.size() - draws.size());
  for (size_t i = 0; i < scored.size(); ++i) {
    if (answers[i].token == kNoToken) fail(kNoChoice);
    scored[i].logprob = answers[i].logprob;
  }
  if (!is_read || output_.failed()) return 0;

  if (length() == prompt_length()) output_.first_token_time = Clock::now();
  if (draws.empty()) output_.finish.reason = kLength;
  int accepted = 0;
  for (const TokenLogprob& drawn : draws) {
    take_draw(drawn, drawing_->candidates[accepted]);
    if (output_.finished() || accepted == std::ssize(chunk.drafts) || drawn.token != chunk.drafts[accepted])
      break;
    ++accepted;
  }
  if (context_.limits.rollback > 0 && (length() - accepted > prompt_length() + 1 || !chunk.drafts.empty())) {
    ++output_.drafts.steps;
    output_.drafts.drafted += static_cast<int>(chunk.drafts.size());
    output_.drafts.accepted += accepted;
  }
  return accepted;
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

void Generation::add_draw_queries(int row, std::span<const TokenId> drafts,
                                  std::vector<TokenQuery>& queries) {
  if (!drawing_) drawing_.emplace(*request_, context_);
  Drawing& drawing = *drawing_;
  drawing.candidates.assign(1 + drafts.size(), {});
  if (drawing.forecasts.size() < drafts.size()) drawing.forecasts.resize(drafts.size(), drawing.adjuster);
  if (drawing.constraint) drawing.constraint->look_ahead(drafts);
  const LogitAdjuster* adjuster = &drawing.adjuster;
  for (size_t i = 0; i <= drafts.size(); ++i) {
    if (i > 0) {
      (drawing.forecasts[i - 1] = *adjuster).count_output(drafts[i - 1]);
      adjuster = &drawing.forecasts[i - 1];
    }
    TokenQuery& query = queries.emplace_back(score_query(row++, drawing.candidates[i]));
    query.filter = request_->sampling.filter;
    if (query.filter.top_k >= context_.limits.vocab_size) query.filter.top_k = 0;
    query.adjustments = adjuster->adjustments();
    if (drawing.constraint) query.allowed = drawing.constraint->allowed(i);
    query.seed = seed_;
    query.draw = length() - prompt_length() + i;
  }
}

void Generation::take_draw(TokenLogprob drawn, OutputToken& candidate) {
  std::optional<Constraint>& constraint = drawing_->constraint;
  if (constraint && drawn.token != kNoToken) constraint->advance(drawn.token);
  if (constraint && !constraint->fault().empty()) {
    fail("the grammar cannot be followed: " + constraint->fault());
    output_.finish.is_fault_of_request = true;
    return;
  }
  drawn.token == kNoToken ? fail(kNoChoice) : append(drawn, candidate);
}

void Generation::append(TokenLogprob drawn, OutputToken& candidate) {
  Drawing& drawing = *drawing_;
  drawing.tokens.push_back(drawn.token);
  tokens = drawing.tokens;
  drawing.adjuster.count_output(drawn.token);

  Finish::Reason ending = length() == max_length ? kLength : kRunning;
  if (std::ranges::count(drawing.stop_tokens, drawn.token) > 0) ending = kStopToken;
  const size_t size_before = output_.text.size();
  output_.finish = drawing.transcript.push(drawn.token, ending, output_.text);
  drawing.text_size += output_.text.size() - size_before;

  candidate.id = drawn.token;
  candidate.logprob = drawn.logprob;
  candidate.text_end = drawing.text_size;
  output_.tokens.push_back(std::move(candidate));
}

}  // namespace krait
