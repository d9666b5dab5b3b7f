#pragma once

#include <algorithm>
#include <array>

// What adaptive speculation knows: how often drafts are right, and what they cost.
namespace krait {

// The share of drafts that were right, by the drafter's confidence in them. Old outcomes fade.
class Acceptance {
 public:
  Acceptance();

  // A start for one sequence's own record, which its outcomes soon outweigh.
  Acceptance as_prior() const;

  double chance(float confidence) const;
  double chance() const { return overall_.rate(); }
  void count(float confidence, bool was_right);

 private:
  struct Tally {
    double right = 0;
    double all = 0;

    double rate() const { return right / all; }
  };
  static constexpr int kClasses = 8;

  static int class_of(float confidence);

  std::array<Tally, kClasses> classes_;
  Tally overall_;
};

// Measured times for one number of decoding sequences. Costs are shares of a step without drafts.
class StepCosts {
 public:
  explicit StepCosts(int sequences);

  double per_row() const { return std::max(per_row_.value, least_row_cost_); }  // of verifying one more token
  double per_pass() const { return per_pass_.value; }  // of drafting one more token for every sequence

  // Each kind of step is run now and then whatever it costs, to keep its measure fresh.
  bool wants_plain_step() const;
  bool wants_drafts() const;

  void count_step(double seconds, int drafts, double drafting_seconds, int passes);

 private:
  struct Mean {
    double value = 0;
    int samples = 0;

    // A sample counts for at most three times the mean, or `floor` if that is more.
    void add(double sample, double floor);
  };

  double least_row_cost_;  // noise can make a row seem free
  Mean plain_seconds_;
  Mean per_row_;
  Mean per_pass_;
  int steps_since_plain_ = 0;
  int steps_since_drafts_ = 0;
};

// One sequence's drafts so far, and whether a further one would raise its tokens for each second.
struct Prospect {
  double survival = 1;  // the chance that all of them are right
  double tokens = 1;    // expected of the step
  double cost = 0;      // the sequence's part of the step

  bool gains(double chance, double more_cost) const;
  void add(double chance, double more_cost);
};

}  // namespace krait
