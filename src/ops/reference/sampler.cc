#include "base/philox.h"
#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

namespace {

TokenId draw_token(Vector logits, const TokenQuery& query) {
  for (const auto& [token, penalty, bias] : query.adjustments) {
    logits[token] = (logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty) + bias;
  }
  for (size_t token = 0; !query.allowed.empty() && token < logits.size(); ++token) {
    if ((query.allowed[token / 32] >> token % 32 & 1) == 0) logits[token] = -INFINITY;
  }
  const std::vector<TokenId> order = ranked(logits);
  const SamplingFilter& filter = query.filter;
  if (std::isinf(logits[order[0]])) return kNoToken;
  if (filter.temperature < kLeastTemperature) return order[0];
  for (double& logit : logits) logit /= filter.temperature;
  const Vector chances = softmax(logits);

  Vector cumulative = {chances[order[0]]};
  for (size_t rank = 1; rank < order.size() && rank != static_cast<size_t>(filter.top_k); ++rank) {
    if (cumulative.back() >= filter.top_p || chances[order[rank]] < filter.min_p * cumulative[0]) break;
    cumulative.push_back(cumulative.back() + chances[order[rank]]);
  }
  const double point = uniform_from(philox({query.draw}, query.seed)) * cumulative.back();
  return order[std::ranges::lower_bound(cumulative, point) - cumulative.begin()];
}

}  // namespace

TokenLogprob choose_token(std::span<const float> logits, const TokenQuery& query) {
  const Vector values(logits.begin(), logits.end());
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) return {};
  const Vector chances = softmax(values);
  const auto score = [&](TokenId token) {
    return TokenLogprob{token, static_cast<float>(std::log(chances[token]))};
  };
  if (!query.top.empty()) {
    const std::vector<int> order = ranked(values);
    std::ranges::transform(std::span(order).first(query.top.size()), query.top.begin(), score);
  }
  for (TokenLogprob& entry : query.scored) entry = score(entry.token);
  const TokenId token = query.given != kNoToken ? query.given : draw_token(values, query);
  return token != kNoToken ? score(token) : TokenLogprob{};
}

}  // namespace krait::reference
