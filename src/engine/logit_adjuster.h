#pragma once

#include <span>
#include <vector>

#include "engine/request.h"

namespace krait {

// A sequence's penalties, biases and bans, as one adjustment for each token that they bear on.
class LogitAdjuster {
 public:
  // `stop_tokens` are banned until the output has `min_new_tokens`. `sampling` must outlive this.
  LogitAdjuster(const SamplingParams& sampling, std::span<const TokenId> stop_tokens);

  // For the next draw.
  std::span<const LogitAdjustment> adjustments() const { return adjustments_; }

  void count_output(TokenId token);

 private:
  struct Tally {
    float bias = 0;
    int count = 0;
    bool is_stop = false;
  };

  size_t place_of(TokenId token);
  void refresh(size_t place);
  void refresh_all();

  const SamplingParams* sampling_;
  int output_length_ = 0;
  std::vector<LogitAdjustment> adjustments_;  // in order of token
  std::vector<Tally> tallies_;                // one for each adjustment
};

}  // namespace krait
