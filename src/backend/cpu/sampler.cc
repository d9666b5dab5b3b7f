#include <algorithm>
#include <cmath>

#include "backend/cpu/kernels.h"
#include "base/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sampler.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBucket = 512;  // tokens whose weights are summed together

void run_find_largest(std::span<const float> values, std::span<TokenLogprob> largest) {
  if (largest.empty()) return;
  const auto better = [](const TokenLogprob& a, const TokenLogprob& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
  };
  // A heap with the worst on top. Once it has warmed up, nearly every vector holds nothing better.
  const int held = static_cast<int>(largest.size());
  for (int i = 0; i < held; ++i) largest[i] = {i, std::isnan(values[i]) ? -INFINITY : values[i]};
  std::ranges::make_heap(largest, better);
  for_slices(static_cast<int>(values.size()) - held, [&](auto at) KRAIT_INLINE_LAMBDA {
    if (hn::AllFalse(kFloats, hn::Gt(at.of(values.data() + held), splat(largest[0].logprob)))) return;
    for (int i = held + at.index; i < held + at.index + at.count; ++i) {
      if (!(values[i] > largest[0].logprob)) continue;
      std::ranges::pop_heap(largest, better);
      largest.back() = {i, values[i]};
      std::ranges::push_heap(largest, better);
    }
  });
  std::ranges::sort_heap(largest, better);
}

TokenLogprob find_best(std::span<const float> logits) {
  TokenLogprob best;
  run_find_largest(logits, {&best, 1});
  return best;
}

bool all_finite(std::span<const float> values) {
  auto finite = hn::FirstN(kFloats, kLanes);
  for_slices(static_cast<int>(values.size()), [&](auto at) KRAIT_INLINE_LAMBDA {
    finite = hn::And(finite, hn::IsFinite(at.of(values.data())));
  });
  return hn::AllTrue(kFloats, finite);
}

// A copy of the logits, with -infinity for each token whose bit is clear.
std::span<float> keep_allowed(std::span<const float> logits, std::span<const uint32_t> allowed, float* kept) {
  static_assert(32 % kLanes == 0);
  const Ints lane_bits = hn::Shl(hn::Set(kInts, 1), hn::Iota(kInts, 0));
  for_slices(static_cast<int>(logits.size()), [&](auto at) KRAIT_INLINE_LAMBDA {
    const Ints bits = hn::Set(kInts, static_cast<int32_t>(allowed[at.index / 32] >> at.index % 32));
    at.set(kept, hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(bits, lane_bits)), at.of(logits.data()),
                                splat(-INFINITY)));
  });
  return {kept, logits.size()};
}

// Unnormalized probabilities, and the sums of those above a floor.
class Distribution {
 public:
  // weight = exp((logit - peak) / temperature), so the largest is 1.
  Distribution(std::span<const float> logits, float peak, float temperature, float* memory)
      : buckets_(ceil_div(static_cast<int>(logits.size()), kBucket)),
        weights_(memory),
        sums_(memory + buckets_ * kBucket) {
    const Floats sharpness = splat(1 / temperature);
    for_slices(static_cast<int>(logits.size()), [&](auto at) KRAIT_INLINE_LAMBDA {
      at.set(weights_, exponential(hn::Mul(hn::Sub(at.of(logits.data()), splat(peak)), sharpness)));
    });
    std::fill(weights_ + logits.size(), sums_, 0.0F);
    keep_above(0);
  }

  static size_t floats_needed(size_t tokens) { return ceil_div(tokens, kBucket) * (kBucket + 1); }

  double mass() const { return mass_; }
  size_t count() const { return count_; }
  float weight(TokenId token) const { return weights_[token]; }

  void keep_above(float floor) {
    floor_ = floor;
    double mass = 0;
    size_t count = 0;
    for (int bucket = 0; bucket < buckets_; ++bucket) {
      Floats sum = splat(0);
      for (int i = bucket * kBucket; i < (bucket + 1) * kBucket; i += kLanes) {
        const auto kept = hn::Gt(load(weights_ + i), splat(floor));
        sum = hn::Add(sum, hn::IfThenElseZero(kept, load(weights_ + i)));
        count += hn::CountTrue(kFloats, kept);
      }
      sums_[bucket] = sum_of(sum);
      mass += sums_[bucket];
    }
    mass_ = mass;
    count_ = count;
  }

  TokenId draw(double uniform) const {
    double rest = uniform * mass_;
    const int bucket = walk(sums_, buckets_, 0, rest);
    return bucket * kBucket + walk(weights_ + bucket * kBucket, kBucket, floor_, rest);
  }

 private:
  // The entry above `floor` in which `rest` runs out, or the last if rounding left some over.
  static int walk(const float* entries, int count, float floor, double& rest) {
    int last = 0;
    for (int i = 0; i < count; ++i) {
      if (entries[i] <= floor) continue;
      last = i;
      if (rest < entries[i]) break;
      rest -= entries[i];
    }
    return last;
  }

  int buckets_;
  float* weights_;  // [buckets_][kBucket]
  float* sums_;     // [buckets_]
  float floor_ = 0;
  double mass_ = 0;
  size_t count_ = 0;
};

// Rejection sampling in place of a sort. A token passes top-k and top-p if the likelier ones are few and
// light enough. If it fails, so does every token that is no likelier, and the next draw leaves them out.
// Each round halves the mass on average, and most requests need one or two.
TokenId draw_token(std::span<const float> logits, const TokenQuery& query, float* memory) {
  const SamplingFilter& filter = query.filter;
  const TokenLogprob best = find_best(logits);
  if (best.logprob == -INFINITY) return kNoToken;
  if (filter.temperature < kLeastTemperature || filter.top_k == 1) return best.token;

  Distribution candidates(logits, best.logprob, filter.temperature, memory);
  const double most_mass = filter.top_p < 1 ? filter.top_p * candidates.mass() : INFINITY;
  const size_t most_count = filter.top_k > 0 ? filter.top_k : logits.size();
  if (filter.min_p > 0)
    candidates.keep_above(std::nextafter(std::min(filter.min_p, candidates.weight(best.token)), 0.0F));
  for (uint32_t round = 0;; ++round) {
    const TokenId token = candidates.draw(uniform_from(philox({query.draw, round, 0, 0}, query.seed)));
    if (candidates.count() <= most_count && candidates.mass() <= most_mass) return token;
    candidates.keep_above(candidates.weight(token));
    if (candidates.count() == 0 || (candidates.count() < most_count && candidates.mass() < most_mass))
      return token;
  }
}

TokenLogprob run_choose_token(std::span<float> logits, const TokenQuery& query, Workspace& workspace) {
  if (!all_finite(logits)) return {};
  const size_t adjusted_floats = round_up(query.adjustments.size(), kLanes);
  const size_t kept_floats = query.allowed.empty() ? 0 : round_up(logits.size(), kLanes);
  auto* unadjusted =
      workspace.get<float>(adjusted_floats + kept_floats + Distribution::floats_needed(logits.size()));
  float* kept = unadjusted + adjusted_floats;
  float* memory = kept + kept_floats;

  TokenId token = query.given;
  if (token == kNoToken) {
    for (size_t i = 0; const LogitAdjustment& adjustment : query.adjustments) {
      const float logit = unadjusted[i++] = logits[adjustment.token];
      logits[adjustment.token] = adjusted(logit, adjustment);
    }
    token =
        draw_token(query.allowed.empty() ? logits : keep_allowed(logits, query.allowed, kept), query, memory);
    for (size_t i = 0; const LogitAdjustment& adjustment : query.adjustments)
      logits[adjustment.token] = unadjusted[i++];
  }
  if (token == kNoToken || (!query.wants_logprob && query.top.empty() && query.scored.empty()))
    return {token};

  const float peak = find_best(logits).logprob;
  const auto log_mass = static_cast<float>(std::log(Distribution(logits, peak, 1, memory).mass()));
  const auto score = [&](TokenId id) { return TokenLogprob{id, logits[id] - peak - log_mass}; };
  run_find_largest(logits, query.top);
  for (TokenLogprob& entry : query.top) entry = score(entry.token);
  for (TokenLogprob& entry : query.scored) entry = score(entry.token);
  return score(token);
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_choose_token);
TokenLogprob choose_token(std::span<float> logits, const TokenQuery& query, Workspace& workspace) {
  return HWY_DYNAMIC_DISPATCH(run_choose_token)(logits, query, workspace);
}

HWY_EXPORT(run_find_largest);
void find_largest(std::span<const float> values, std::span<TokenLogprob> largest) {
  HWY_DYNAMIC_DISPATCH(run_find_largest)(values, largest);
}

}  // namespace krait::cpu
#endif
