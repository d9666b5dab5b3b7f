#pragma once

#include <span>

#include "engine/runner.h"

namespace krait {

inline constexpr int kDivergenceWindow = 512;

// Means over the scored tokens.
struct Divergence {
  int tokens = 0;
  double kl = 0;  // in nats, over the whole vocabulary
  double same_best_token = 0;
  double baseline_perplexity = 0;
  double perplexity = 0;
};

// How far `runner` strays from `baseline` on a text. The text is cut into windows, and the second half of
// each is scored, so that every prediction has some context.
Divergence measure_divergence(Runner& baseline, Runner& runner, std::span<const TokenId> text);

}  // namespace krait
