#pragma once

#include "backend/cuda/kernel.h"

// The sampler's first pass, over all multiprocessors: a summary of each bucket of logits. The second pass has
// one block for a row, and goes back only to the buckets that matter.
namespace krait::cuda {

inline constexpr int kBucketTokens = 512;

// A TokenQuery, with its lists as ranges of the call's tables.
struct Question {
  SamplingFilter filter;
  uint64_t seed;
  uint32_t draw;
  TokenId given;
  int first_adjustment;
  int adjustments;
  int first_mask_word;  // or -1
  int first_result;     // the top tokens, and then the scored ones
  int top;
  int scored;
  int first_scored;

  constexpr bool is_greedy() const { return filter.temperature < kLeastTemperature || filter.top_k == 1; }
  constexpr bool changes_logits() const { return adjustments > 0 || first_mask_word >= 0; }
  constexpr float sharpness() const { return is_greedy() ? 1 : 1 / filter.temperature; }
};

// A logit and its token, ordered so that the greater is the likelier, or on a tie the lower token.
struct Ranked {
  uint64_t key = 0;  // 0 for no token

  KRAIT_DEVICE static Ranked of(float logit, TokenId token) {
    const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);  // -0 ties with 0
    return {uint64_t{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(token)};
  }
  KRAIT_DEVICE TokenId token() const { return static_cast<TokenId>(~key); }
  KRAIT_DEVICE float logit() const {
    const auto bits = static_cast<uint32_t>(key >> 32);
    return std::bit_cast<float>(bits >> 31 != 0 ? bits ^ 1U << 31 : ~bits);
  }
};

struct Greater {
  template <class T>
  KRAIT_DEVICE T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

KRAIT_DEVICE float weight_of(float logit, float peak, float sharpness) {
  return logit > -INFINITY ? fast_exp((logit - peak) * sharpness) : 0;
}

struct Summary {
  Ranked best;
  float mass;  // the sum of weights relative to the best
};

struct Bucket {
  Summary own;     // of the model's logits, with a mass of NaN if one is not finite
  Summary choice;  // after the adjustments, at the query's temperature
};

struct SamplerTables {
  Rows logits;
  Rows changed;  // the logits of the rows whose questions change them
  const Question* questions;
  const LogitAdjustment* adjustments;
  const uint32_t* masks;
  const TokenId* scored;
  Bucket* buckets;        // [rows][bucket_count]
  TokenLogprob* results;  // an answer for each row, and then the questions' lists

  constexpr int bucket_count() const { return ceil_div(logits.width, kBucketTokens); }
};

// A warp's share of one bucket, which holds -infinity past the vocabulary.
struct BucketLogits {
  static constexpr int kPerLane = kBucketTokens / kWarpSize;
  TokenId first;  // this lane's; its others follow at steps of kWarpSize
  float values[kPerLane];

  KRAIT_DEVICE BucketLogits(const float* row, int width, int bucket)
      : first(bucket * kBucketTokens + lane_index()) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) values[i] = token(i) < width ? row[token(i)] : -INFINITY;
  }

  KRAIT_DEVICE TokenId token(int i) const { return first + i * kWarpSize; }

  KRAIT_DEVICE Ranked best_below(Ranked limit = {~uint64_t{0}}) const {
    uint64_t best = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const uint64_t key = Ranked::of(values[i], token(i)).key;
      if (key < limit.key && key > best) best = key;
    }
    return {warp_reduce(best, Greater())};
  }

  KRAIT_DEVICE float mass_above(float floor, float peak, float sharpness) const {
    float mass = 0;
#pragma unroll
    for (const float logit : values) mass += logit > floor ? weight_of(logit, peak, sharpness) : 0;
    return warp_sum(mass);
  }

  KRAIT_DEVICE Summary summary(float sharpness) const {
    const Ranked best = best_below();
    return {best, mass_above(-INFINITY, best.logit(), sharpness)};
  }
};

// A warp for each bucket; the grid's y is the row.
struct SummarizeBuckets {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  SamplerTables tables;

  KRAIT_DEVICE void run() const {
    const int row = block_index().y;
    const int bucket = block_index().x * kWarps + warp_index();
    if (bucket >= tables.bucket_count()) return;
    const Question& question = tables.questions[row];
    const int width = tables.logits.width;
    BucketLogits logits(tables.logits.row(row), width, bucket);

    bool finite = true;
#pragma unroll
    for (int i = 0; i < BucketLogits::kPerLane; ++i)
      finite &= logits.token(i) >= width || is_finite(logits.values[i]);
    Bucket result{logits.summary(1)};
    if (ballot(!finite) != 0) result.own.mass = NAN;

    if (question.changes_logits()) logits = change(logits, question, tables.changed.row(row), bucket);
    const bool same = !question.changes_logits() && question.sharpness() == 1;
    result.choice = same ? result.own : logits.summary(question.sharpness());
    if (lane_index() == 0) tables.buckets[row * tables.bucket_count() + bucket] = result;
  }

  KRAIT_DEVICE BucketLogits change(const BucketLogits& logits, const Question& question, float* changed,
                                   int bucket) const {
    const int width = tables.logits.width;
#pragma unroll
    for (int i = 0; i < BucketLogits::kPerLane; ++i) {
      const TokenId token = logits.token(i);
      if (token >= width) continue;
      const bool allowed = question.first_mask_word < 0 ||
                           (tables.masks[question.first_mask_word + token / 32] >> token % 32 & 1) != 0;
      changed[token] = allowed ? logits.values[i] : -INFINITY;
    }
    sync_warp();
    for (int i = lane_index(); i < question.adjustments; i += kWarpSize) {
      const LogitAdjustment adjustment = tables.adjustments[question.first_adjustment + i];
      if (adjustment.token / kBucketTokens == bucket && changed[adjustment.token] > -INFINITY)
        changed[adjustment.token] = adjusted(changed[adjustment.token], adjustment);
    }
    sync_warp();
    return {changed, width, bucket};
  }
};

}  // namespace krait::cuda
