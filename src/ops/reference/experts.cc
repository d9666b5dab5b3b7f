#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

void mix_experts(const ExpertsOp& op, int row) {
  const Routing& routing = op.routing;
  Vector scores(op.logits.row(row), op.logits.row(row) + op.logits.width);
  if (routing.sigmoid) std::ranges::transform(scores, scores.begin(), sigmoid);
  if (!routing.sigmoid) scores = softmax(scores);

  Vector merits = scores;
  for (size_t i = 0; op.choice_bias != nullptr && i < merits.size(); ++i) merits[i] += op.choice_bias[i];
  const int members = op.logits.width / routing.groups;
  Vector group_merits;
  for (auto first = merits.begin(); first != merits.end(); first += members) {
    Vector group(first, first + members);
    std::ranges::sort(group, std::greater());
    group_merits.push_back(std::reduce(group.begin(), group.begin() + routing.group_scorers));
  }
  for (int rank = 0; const int group : ranked(group_merits)) {
    if (rank++ >= routing.kept_groups) std::fill_n(merits.begin() + group * members, members, -INFINITY);
  }
  std::vector<int> chosen = ranked(merits);
  chosen.resize(routing.chosen);
  double total = 0;
  for (const int expert : chosen) total += scores[expert];

  Vector sum(op.output.width);
  if (op.accumulate) std::copy_n(op.output.row(row), sum.size(), sum.begin());
  for (const int expert : chosen) {
    const Matrix& up = *op.up[expert];
    linear({.input = op.input.slice(row, 1),
            .norm = op.norm,
            .weights = up,
            .squared_relu = !up.shape.gated,
            .output = op.hidden.slice(0, 1)});
    linear({.input = op.hidden.slice(0, 1), .weights = *op.down[expert], .output = op.results.slice(0, 1)});
    const double weight = routing.scale * scores[expert] / (routing.normalized ? total : 1);
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * op.results.data[i];
  }
  std::ranges::copy(sum, op.output.row(row));
}

}  // namespace krait::reference
