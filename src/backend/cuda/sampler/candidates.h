#pragma once

#include "backend/cuda/sampler/buckets.h"
#include "base/philox.h"

namespace krait::cuda {

// The tokens of one row that lie above a floor, for a whole block.
class Candidates {
 public:
  static constexpr int kThreads = 256;
  static constexpr int kWarps = kThreads / kWarpSize;

  // In shared memory, followed by a mass and a peak for each bucket.
  struct Shared {
    double sums[kWarps];
    uint64_t keys[kWarps];
    int counts[kWarps];
    double rest;
  };

  KRAIT_DEVICE Candidates(const float* logits, int width, const Bucket* buckets, float peak, float sharpness)
      : logits_(logits),
        width_(width),
        bucket_count_(ceil_div(width, kBucketTokens)),
        peak_(peak),
        sharpness_(sharpness),
        count_(width) {
    double mass = 0;
    for (int i = thread_index(); i < bucket_count_; i += kThreads) {
      const Summary& summary = buckets[i].choice;
      peaks_[i] = summary.best.logit();
      mass += masses_[i] = summary.mass * weight_of(peaks_[i], peak, sharpness);
    }
    mass_ = block_sum<kThreads>(mass, shared_.sums);
  }

  // Rejection sampling in place of a sort, with the draws of the CPU's sampler: a token passes top-k and
  // top-p if the likelier ones are few and light enough, and if it fails the next draw is among those.
  KRAIT_DEVICE TokenId draw(const Question& question) {
    const SamplingFilter& filter = question.filter;
    const double most_mass = filter.top_p < 1 ? filter.top_p * mass_ : INFINITY;
    const int most_count = filter.top_k > 0 ? filter.top_k : width_;
    if (filter.min_p > 0) keep_above(nextafterf(peak_ + filter.temperature * logf(filter.min_p), -INFINITY));
    for (uint32_t round = 0;; ++round) {
      const TokenId token = token_at(uniform_from(philox({question.draw, round, 0, 0}, question.seed)));
      if (count_ <= most_count && mass_ <= most_mass) return token;
      keep_above(logits_[token]);
      if (count_ == 0 || (count_ < most_count && mass_ < most_mass)) return token;
    }
  }

 private:
  KRAIT_DEVICE void keep_above(float floor) {
    floor_ = floor;
    double mass = 0;
    int count = 0;
    for (int bucket = warp_index(); bucket < bucket_count_; bucket += kWarps) {
      float own_mass = 0;
      if (peaks_[bucket] > floor) {
        const BucketLogits logits(logits_, width_, bucket);
        own_mass = logits.mass_above(floor, peak_, sharpness_);
#pragma unroll
        for (const float logit : logits.values) count += logit > floor ? 1 : 0;
      }
      if (lane_index() == 0) mass += masses_[bucket] = own_mass;
    }
    mass_ = block_sum<kThreads>(mass, shared_.sums);
    count_ = block_sum<kThreads>(count, shared_.counts);
  }

  KRAIT_DEVICE TokenId token_at(double uniform) {
    double rest = uniform * mass_;
    const TokenId first = kBucketTokens * walk(bucket_count_, rest, [&](int i) { return masses_[i]; });
    return first + walk(std::min(width_ - first, +kBucketTokens), rest, [&](int i) {
             return logits_[first + i] > floor_ ? weight_of(logits_[first + i], peak_, sharpness_) : 0;
           });
  }

  // The last entry of some weight that starts no later than `rest`, which becomes the distance from its
  // start.
  KRAIT_DEVICE int walk(int count, double& rest, const auto& weight_at) {
    int found = -1;
    double found_start = 0;
    double passed = 0;
    for (int first = 0; first < count; first += kThreads) {
      const int index = first + thread_index();
      const float weight = index < count ? weight_at(index) : 0;
      double end = weight;
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const double earlier = shuffle(end, lane_index() - distance);
        if (lane_index() >= distance) end += earlier;
      }
      if (lane_index() == kWarpSize - 1) shared_.sums[warp_index()] = end;
      const double before = shuffle(end, lane_index() - 1);
      sync_block();
      double start = lane_index() > 0 ? before : 0;
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == warp_index()) start += passed;
        passed += shared_.sums[warp];
      }
      sync_block();
      if (weight > 0 && start <= rest) {
        found = index;
        found_start = start;
      }
    }
    const int last = block_reduce<kThreads>(found, shared_.counts, Greater());
    if (found == last) shared_.rest = rest - found_start;
    sync_block();
    rest = shared_.rest;
    return last;
  }

  const float* logits_;
  int width_;
  int bucket_count_;
  float peak_;
  float sharpness_;
  float floor_ = -INFINITY;
  double mass_ = 0;
  int count_;
  Shared& shared_ = *shared_memory<Shared>();
  float* masses_ = reinterpret_cast<float*>(&shared_ + 1);
  float* peaks_ = masses_ + bucket_count_;
};

}  // namespace krait::cuda
