#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/experts.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

// One of the experts that a row chose.
struct Choice {
  int32_t expert;
  int32_t place;  // the row of the scratch buffers, in which each expert's rows lie together
  float weight;
};

void score_experts(const ExpertsOp& op, int row, float* scores) {
  const float* logits = op.logits.row(row);
  const int experts = op.logits.width;
  if (op.routing.sigmoid) {
    return for_slices(experts, [&](auto at) KRAIT_INLINE_LAMBDA {
      at.set(scores, times_sigmoid(splat(1), at.of(logits)));
    });
  }
  const Floats peak = splat(*std::max_element(logits, logits + experts));
  for_slices(experts,
             [&](auto at) KRAIT_INLINE_LAMBDA { at.set(scores, exponential(hn::Sub(at.of(logits), peak))); });
  scale(scores, 1 / std::reduce(scores, scores + experts), experts, scores);
}

void drop_weak_groups(const Routing& routing, std::span<float> merits, float* group_merits) {
  const size_t members = merits.size() / routing.groups;
  std::array<TokenLogprob, kMaxChosenExperts> best;
  for (int group = 0; group < routing.groups; ++group) {
    find_largest(merits.subspan(group * members, members), std::span(best).first(routing.group_scorers));
    group_merits[group] = 0;
    for (int i = 0; i < routing.group_scorers; ++i) group_merits[group] += best[i].logprob;
  }
  const auto kept = std::span(best).first(routing.kept_groups);
  find_largest(std::span(group_merits, routing.groups), kept);
  for (int group = 0; group < routing.groups; ++group) {
    if (std::ranges::count(kept, group, &TokenLogprob::token) == 0)
      std::ranges::fill(merits.subspan(group * members, members), -INFINITY);
  }
}

void route(const ExpertsOp& op, int row, Choice* choices, Workspace& workspace) {
  const Routing& routing = op.routing;
  const int experts = op.logits.width;
  auto* scores = workspace.get<float>(3 * experts);
  const std::span merits(scores + experts, experts);
  score_experts(op, row, scores);
  for (int i = 0; i < experts; ++i)
    merits[i] = op.choice_bias != nullptr ? scores[i] + op.choice_bias[i] : scores[i];
  if (routing.kept_groups < routing.groups) drop_weak_groups(routing, merits, scores + 2 * experts);

  std::array<TokenLogprob, kMaxChosenExperts> best;
  find_largest(merits, std::span(best).first(routing.chosen));
  float total = 1e-20F;
  for (int i = 0; i < routing.chosen; ++i) total += scores[best[i].token];
  const float factor = routing.normalized ? routing.scale / total : routing.scale;
  for (int i = 0; i < routing.chosen; ++i) choices[i] = {best[i].token, 0, scores[best[i].token] * factor};
}

void combine(const ExpertsOp& op, int row, const Choice* choices) {
  float* out = op.output.row(row);
  for (int column = 0; column < op.output.width; column += kLanes) {
    Floats sum = op.accumulate ? load(out + column) : splat(0);
    for (int i = 0; i < op.routing.chosen; ++i) {
      sum = hn::MulAdd(load(op.results.row(choices[i].place) + column), splat(choices[i].weight), sum);
    }
    store(sum, out + column);
  }
}

void run_experts(Context& context, const ExpertsOp& op) {
  const int experts = op.logits.width;
  const int chosen = op.routing.chosen;
  const int count = op.input.count * chosen;
  auto* choices = context.routes.get<Choice>(2 * count + experts);
  auto* input_rows = reinterpret_cast<int32_t*>(choices + count);  // [count], by place
  int32_t* ends = input_rows + count;                              // [experts], of each one's places
  context.pool.run(op.input.count, [&](int row, int thread) HWY_ATTR {
    route(op, row, choices + row * chosen, context.own[thread]);
  });

  std::fill_n(ends, experts, 0);
  for (int i = 0; i < count; ++i) ++ends[choices[i].expert];
  std::exclusive_scan(ends, ends + experts, ends, 0);
  for (int i = 0; i < count; ++i) {
    choices[i].place = ends[choices[i].expert]++;
    input_rows[choices[i].place] = i / chosen;
  }

  const auto for_chosen_experts = [&](const auto& make_product) {
    context.expert_products.clear();
    for (int expert = 0, first = 0; expert < experts; first = ends[expert++]) {
      if (ends[expert] > first)
        context.expert_products.push_back(make_product(expert, first, ends[expert] - first));
    }
    linears(context, context.expert_products);
  };
  for_chosen_experts([&](int expert, int first, int rows) {
    return LinearOp{.input = op.input,
                    .input_rows = input_rows + first,
                    .norm = op.norm,
                    .weights = *op.up[expert],
                    .squared_relu = !op.up[expert]->shape.gated,
                    .output = op.hidden.slice(first, rows)};
  });
  for_chosen_experts([&](int expert, int first, int rows) {
    return LinearOp{.input = op.hidden.slice(first, rows),
                    .weights = *op.down[expert],
                    .output = op.results.slice(first, rows)};
  });
  context.pool.run(op.input.count,
                   [&](int row, int /*thread*/) HWY_ATTR { combine(op, row, choices + row * chosen); });
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_experts);
void experts(Context& context, const ExpertsOp& op) { HWY_DYNAMIC_DISPATCH(run_experts)(context, op); }

}  // namespace krait::cpu
#endif
