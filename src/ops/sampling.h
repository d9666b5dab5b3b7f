#pragma once

#include <algorithm>
#include <cfloat>
#include <cstdint>
#include <span>

#include "base/token.h"

namespace krait {

// Below this temperature the most likely token is taken, as in SGLang.
inline constexpr float kLeastTemperature = 1e-6F;

// The filters all judge the distribution after temperature, and a token must pass each, as in SGLang.
struct SamplingFilter {
  float temperature = 1;  // 0 takes the most likely token
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
};

// logit = (logit > 0 ? logit / penalty : logit * penalty) + bias. A bias of -infinity bans the token.
struct LogitAdjustment {
  TokenId token = kNoToken;
  float penalty = 1;
  float bias = 0;
};

// What is left of a logit. Only a ban makes it infinite.
constexpr float adjusted(float logit, const LogitAdjustment& adjustment) {
  constexpr float kMost = FLT_MAX / 2;
  return std::clamp(logit > 0 ? logit / adjustment.penalty : logit * adjustment.penalty, -kMost, kMost) +
         std::min(adjustment.bias, kMost);
}

// What to take from one row of logits. Log-probabilities are the model's own: adjustments and the
// filter bear on the choice alone.
struct TokenQuery {
  int row = 0;               // of the step; the token asked for is the one that follows this row's
  TokenId given = kNoToken;  // score this token and draw none
  SamplingFilter filter;
  std::span<const LogitAdjustment> adjustments;  // at most one for a token
  uint64_t seed = 0;                             // the draw depends on the logits, `seed` and `draw` alone
  uint32_t draw = 0;
  bool wants_logprob = false;
  std::span<TokenLogprob> top;     // out: the most likely tokens, best first; no longer than the vocabulary
  std::span<TokenLogprob> scored;  // in: tokens; out: their log-probabilities
  // If not empty, token t is banned unless bit t % 32 of word t / 32 is set. It covers the vocabulary.
  std::span<const uint32_t> allowed;
};

}  // namespace krait
