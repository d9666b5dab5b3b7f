#include "engine/speculation/draft_policy.h"

#include <algorithm>

namespace krait {
namespace {

constexpr double kPriorWeight = 4;  // in outcomes
constexpr double kFading = 0.98;    // with each outcome
constexpr int kFirstSamples = 3;    // of which the least counts, since they meet cold caches
constexpr int kMeanSamples = 12;
constexpr int kStepsBetweenPlain = 48;
constexpr int kStepsBetweenDrafts = 96;
constexpr double kLeastRowCost = 0.06;  // as a share of what a sequence costs
constexpr double kMargin = 1.15;        // by which a draft must pay, since all of this is estimated

}  // namespace

// Until it has seen more, it takes the drafter at its word.
Acceptance::Acceptance() : overall_{0.6 * kPriorWeight, kPriorWeight} {
  for (int i = 0; i < kClasses; ++i) classes_[i] = {(i + 0.5) / kClasses * kPriorWeight, kPriorWeight};
}

Acceptance Acceptance::as_prior() const {
  Acceptance prior;
  for (int i = 0; i < kClasses; ++i) prior.classes_[i].right = classes_[i].rate() * kPriorWeight;
  prior.overall_.right = overall_.rate() * kPriorWeight;
  return prior;
}

double Acceptance::chance(float confidence) const { return classes_[class_of(confidence)].rate(); }

void Acceptance::count(float confidence, bool was_right) {
  for (Tally* tally : {&classes_[class_of(confidence)], &overall_})
    *tally = {tally->right * kFading + (was_right ? 1 : 0), tally->all * kFading + 1};
}

int Acceptance::class_of(float confidence) {
  return std::clamp(static_cast<int>(confidence * kClasses), 0, kClasses - 1);
}

StepCosts::StepCosts(int sequences) : least_row_cost_(kLeastRowCost / sequences) {}

bool StepCosts::wants_plain_step() const {
  return plain_seconds_.samples < kFirstSamples || steps_since_plain_ >= kStepsBetweenPlain;
}

bool StepCosts::wants_drafts() const {
  return per_row_.samples < kFirstSamples || steps_since_drafts_ >= kStepsBetweenDrafts;
}

void StepCosts::count_step(double seconds, int drafts, double drafting_seconds, int passes) {
  steps_since_plain_ = drafts == 0 ? 0 : steps_since_plain_ + 1;
  steps_since_drafts_ = drafts > 0 ? 0 : steps_since_drafts_ + 1;
  if (drafts == 0) plain_seconds_.add(seconds, 0);
  if (plain_seconds_.samples == 0) return;
  if (drafts > 0) per_row_.add((seconds / plain_seconds_.value - 1) / drafts, kLeastRowCost);
  if (passes > 0) per_pass_.add(drafting_seconds / plain_seconds_.value / passes, kLeastRowCost);
}

// A step that met a page fault or lost its core says little.
void StepCosts::Mean::add(double sample, double floor) {
  if (samples < kFirstSamples) {
    value = samples++ == 0 ? sample : std::min(value, sample);
    return;
  }
  sample = std::min(sample, 3 * std::max(value, floor));
  samples = std::min(samples + 1, kMeanSamples);
  value += (sample - value) / samples;
}

bool Prospect::gains(double chance, double more_cost) const {
  return survival * chance * cost > kMargin * more_cost * tokens;
}

void Prospect::add(double chance, double more_cost) {
  survival *= chance;
  tokens += survival;
  cost += more_cost;
}

}  // namespace krait
