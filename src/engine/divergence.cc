#include "engine/divergence.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace krait {
namespace {

constexpr int kChunk = 32;

// Feeds window[first, first + kChunk). Returns [kChunk][vocab] log-probabilities if `scored`.
std::vector<TokenLogprob> feed(Runner& runner, std::span<const TokenId> window, int first, bool scored) {
  const size_t vocab = runner.limits().vocab_size;
  std::vector<TokenLogprob> logprobs(scored ? kChunk * vocab : 0);
  for (size_t i = 0; i < logprobs.size(); ++i) logprobs[i].token = static_cast<TokenId>(i % vocab);
  std::vector<TokenQuery> queries;
  for (int row = 0; scored && row < kChunk; ++row) {
    queries.push_back({.row = row, .given = 0, .scored = std::span(logprobs).subspan(row * vocab, vocab)});
  }
  std::vector<int32_t> pages(kDivergenceWindow / kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  const SequenceStep sequence{first, kChunk, 0, first == 0, pages};
  std::vector<TokenLogprob> answers(queries.size());
  runner.run({window.subspan(first, kChunk), {&sequence, 1}}, queries, answers);
  if (std::ranges::count(answers, kNoToken, &TokenLogprob::token) > 0)
    throw Error("the model's logits are not finite");
  return logprobs;
}

}  // namespace

Divergence measure_divergence(Runner& baseline, Runner& runner, std::span<const TokenId> text) {
  const RunnerLimits& limits = runner.limits();
  if (text.size() <= kDivergenceWindow) {
    throw Error("the text has {} tokens; it needs more than {}", text.size(), kDivergenceWindow);
  }
  if (std::min(limits.context_length, baseline.limits().context_length) < kDivergenceWindow ||
      limits.max_step_tokens < kChunk) {
    throw Error("measuring divergence needs a context of {} tokens and steps of {}", kDivergenceWindow,
                kChunk);
  }
  if (std::ranges::max(text) >= limits.vocab_size)
    throw Error("the tokenizer has more tokens than the model");

  Divergence sums;
  const size_t vocab = limits.vocab_size;
  for (; text.size() > kDivergenceWindow; text = text.subspan(kDivergenceWindow)) {
    for (int first = 0; first < kDivergenceWindow; first += kChunk) {
      const bool scored = first >= kDivergenceWindow / 2;
      const std::vector<TokenLogprob> truths = feed(baseline, text, first, scored);
      const std::vector<TokenLogprob> guesses = feed(runner, text, first, scored);
      for (int row = 0; scored && row < kChunk; ++row, ++sums.tokens) {
        const auto truth = std::span(truths).subspan(row * vocab, vocab);
        const auto guess = std::span(guesses).subspan(row * vocab, vocab);
        for (size_t i = 0; i < vocab; ++i)
          sums.kl += std::exp(truth[i].logprob) * (truth[i].logprob - guess[i].logprob);
        const auto best = [](const auto& entries) {
          return std::ranges::max(entries, {}, &TokenLogprob::logprob).token;
        };
        sums.same_best_token += best(truth) == best(guess) ? 1 : 0;
        sums.baseline_perplexity -= truth[text[first + row + 1]].logprob;
        sums.perplexity -= guess[text[first + row + 1]].logprob;
      }
    }
  }
  return {sums.tokens, sums.kl / sums.tokens, sums.same_best_token / sums.tokens,
          std::exp(sums.baseline_perplexity / sums.tokens), std::exp(sums.perplexity / sums.tokens)};
}

}  // namespace krait
