#pragma once

#include <span>

#include "ops/linear.h"

namespace krait {

inline constexpr int kMaxChosenExperts = 64;

// How a row picks its experts from the router's logits.
struct Routing {
  int chosen = 1;
  bool sigmoid = false;  // the scores are sigmoids of the logits, not their softmax
  // Experts form equal groups, and only the best `kept_groups` take part. A group is as good as the sum of
  // its best `group_scorers` experts.
  int groups = 1;
  int kept_groups = 1;
  int group_scorers = 1;
  bool normalized = false;  // the chosen scores are made to sum to 1
  float scale = 1;          // and are then multiplied by this
};

// output = sum over the chosen experts e of score_e * down_e(up_e(norm(input))), where `up` is gated or else
// followed by a squared ReLU. Each chosen expert's weights are read once, however many rows chose it.
struct ExpertsOp {
  Routing routing;
  Rows logits;  // [rows][experts]
  const float* choice_bias =
      nullptr;  // [experts] or null; added to the scores for choosing, not for weighing
  Rows input;
  RmsNorm norm;
  std::span<const Matrix* const> up;  // one for each expert
  std::span<const Matrix* const> down;
  Rows hidden;   // scratch, [rows * chosen][up's outputs]
  Rows results;  // scratch, [rows * chosen][down's outputs]
  Rows output;   // may be the input
  bool accumulate = false;
  // The last product of an expert that all rows use, or null. It accumulates, and reads nothing that the rest
  // writes. It runs once the input has been read.
  const LinearOp* shared = nullptr;
};

}  // namespace krait
