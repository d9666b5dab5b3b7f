#include "engine/logit_adjuster.h"

#include <algorithm>
#include <limits>

namespace krait {

LogitAdjuster::LogitAdjuster(const SamplingParams& sampling, std::span<const TokenId> stop_tokens)
    : sampling_(&sampling) {
  std::vector<TokenBias> biases = sampling.logit_bias;
  std::ranges::stable_sort(biases, {}, &TokenBias::token);  // so that each is inserted at the end
  for (const TokenBias& entry : biases) tallies_[place_of(entry.token)].bias = entry.bias;
  if (sampling.min_new_tokens > 0) {
    for (const TokenId token : stop_tokens) tallies_[place_of(token)].is_stop = true;
  }
  refresh_all();
}

void LogitAdjuster::count_output(TokenId token) {
  if (++output_length_ == sampling_->min_new_tokens) refresh_all();
  if (sampling_->presence_penalty == 0 && sampling_->frequency_penalty == 0 &&
      sampling_->repetition_penalty == 1) {
    return;
  }
  const size_t place = place_of(token);
  ++tallies_[place].count;
  refresh(place);
}

size_t LogitAdjuster::place_of(TokenId token) {
  const auto found = std::ranges::lower_bound(adjustments_, token, {}, &LogitAdjustment::token);
  const auto place = found - adjustments_.begin();
  if (found == adjustments_.end() || found->token != token) {
    adjustments_.insert(found, {.token = token});
    tallies_.emplace(tallies_.begin() + place);
  }
  return place;
}

void LogitAdjuster::refresh(size_t place) {
  const Tally& tally = tallies_[place];
  LogitAdjustment& adjustment = adjustments_[place];
  adjustment.bias = tally.bias;
  if (tally.count > 0) {
    adjustment.penalty = sampling_->repetition_penalty;
    adjustment.bias -= sampling_->presence_penalty + sampling_->frequency_penalty * tally.count;
  }
  if (tally.is_stop && output_length_ < sampling_->min_new_tokens) {
    adjustment.bias = -std::numeric_limits<float>::infinity();
  }
}

void LogitAdjuster::refresh_all() {
  for (size_t place = 0; place < tallies_.size(); ++place) refresh(place);
}

}  // namespace krait
