#include <algorithm>

#include "backend/cuda/hardware/reductions.h"
#include "backend/cuda/linear/product_parts.h"
#include "backend/cuda/linear/routing.h"

namespace krait::cuda {
namespace {

// Orders values, with NaN on top so that it reaches the output, and equal ones by their index.
struct Rank {
  uint32_t value = ~0U;
  int index = -1;

  KRAIT_DEVICE static Rank of(const float* values, int index) {
    const auto bits = std::bit_cast<uint32_t>(values[index]);
    if (!(values[index] <= INFINITY)) return {~0U, index};
    return {bits >> 31 != 0 ? ~bits : bits | 1U << 31, index};
  }
  KRAIT_DEVICE bool beats(Rank other) const {
    return value > other.value || (value == other.value && index < other.index);
  }
};

// The whole warp finds the best of the values that `previous` beats.
KRAIT_DEVICE Rank next_best(const float* values, int count, Rank previous) {
  Rank best{0, 0};
#pragma unroll 4
  for (int i = lane_index(); i < count; i += kWarpSize) {
    const Rank rank = Rank::of(values, i);
    if (previous.beats(rank) && rank.value > best.value) best = rank;
  }
  const uint32_t value = warp_largest(best.value);
  return {value,
          static_cast<int>(~warp_largest(best.value == value ? ~static_cast<uint32_t>(best.index) : 0))};
}

// A warp for each row. The last block to end makes the groups.
struct Route {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarpSize;
  Routing routing;
  Rows logits;
  const float* choice_bias;
  int group_rows;
  int group_count;
  float* weights;
  RowGroup* groups;
  int32_t* members;  // [experts][rows]
  int* counts;       // of each expert's rows, and then of the blocks that have ended; left as zeros

  // Of shared memory: scores, merits, the groups' merits, and the chosen experts.
  constexpr int floats_per_warp() const { return 2 * logits.width + routing.groups + routing.chosen; }

  KRAIT_DEVICE void run() const {
    const int row = block_index().x * kWarps + warp_index();
    if (row < logits.count) choose(row);
    if (logits.count == 1) return;
    int& is_last = *shared_memory<int>();
    fence();
    sync_block();
    if (thread_index() == 0)
      is_last = grid_size().x == 1 || atomic_add(&counts[logits.width], 1) == grid_size().x - 1;
    sync_block();
    if (is_last != 0) make_groups();
  }

  KRAIT_DEVICE void choose(int row) const {
    const int experts = logits.width;
    float* scores = shared_memory<float>() + warp_index() * floats_per_warp();
    float* merits = scores + experts;
    int* chosen = reinterpret_cast<int*>(merits + experts + routing.groups);
    score(logits.row(row), scores, merits);
    if (routing.kept_groups < routing.groups) drop_weak_groups(merits, merits + experts);
    float total = 1e-20F;
    Rank rank;
    for (int i = 0; i < routing.chosen; ++i) {
      rank = next_best(merits, experts, rank);
      total += scores[rank.index];
      if (lane_index() == i % kWarpSize) chosen[i] = rank.index;
    }
    const float factor = routing.normalized ? routing.scale / total : routing.scale;
    for (int i = lane_index(); i < routing.chosen; i += kWarpSize) {
      const int choice = row * routing.chosen + i;
      const int expert = chosen[i];
      weights[choice] = scores[expert] * factor;
      if (logits.count == 1) groups[i] = {expert, expert, 1};
      members[expert * logits.count + (logits.count == 1 ? 0 : atomic_add(&counts[expert], 1))] = choice;
    }
  }

  KRAIT_DEVICE void score(const float* row, float* scores, float* merits) const {
    const int experts = logits.width;
    float peak = -INFINITY;
#pragma unroll 8
    for (int i = lane_index(); i < experts; i += kWarpSize) peak = fmaxf(peak, scores[i] = row[i]);
    peak = warp_max(peak);
    float total = 0;
    for (int i = lane_index(); i < experts; i += kWarpSize)
      total += scores[i] = routing.sigmoid ? sigmoid(scores[i]) : fast_exp(scores[i] - peak);
    const float factor = routing.sigmoid ? 1 : 1 / warp_sum(total);
    for (int i = lane_index(); i < experts; i += kWarpSize) {
      scores[i] *= factor;
      merits[i] = choice_bias != nullptr ? scores[i] + choice_bias[i] : scores[i];
    }
    sync_warp();
  }

  KRAIT_DEVICE void drop_weak_groups(float* merits, float* group_merits) const {
    const int size = logits.width / routing.groups;
    for (int group = 0; group < routing.groups; ++group) {
      float merit = 0;
      Rank rank;
      for (int i = 0; i < routing.group_scorers; ++i) {
        rank = next_best(merits + group * size, size, rank);
        merit += merits[group * size + rank.index];
      }
      if (lane_index() == 0) group_merits[group] = merit;
    }
    sync_warp();
    Rank last_kept;
    for (int i = 0; i < routing.kept_groups; ++i)
      last_kept = next_best(group_merits, routing.groups, last_kept);
    for (int i = lane_index(); i < logits.width; i += kWarpSize) {
      if (last_kept.beats(Rank::of(group_merits, i / size))) merits[i] = -INFINITY;
    }
    sync_warp();
  }

  KRAIT_DEVICE void make_groups() const {
    int* warp_totals = shared_memory<int>() + 1;
    int made = 0;
    fence();
    for (int first = 0; first < logits.width; first += kThreads) {
      const int expert = first + thread_index();
      const int rows = expert < logits.width
                           ? std::bit_cast<int>(load_fresh(reinterpret_cast<const float*>(&counts[expert])))
                           : 0;
      const int own = ceil_div(rows, group_rows);
      int end = own;
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const int earlier = shuffle(end, (lane_index() - distance) & (kWarpSize - 1));
        if (lane_index() >= distance) end += earlier;
      }
      if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = end;
      sync_block();
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == warp_index()) end += made;
        made += warp_totals[warp];
      }
      sync_block();
      for (int i = 0; i < own; ++i) {
        groups[end - own + i] = {expert, expert * logits.count + i * group_rows,
                                 std::min(group_rows, rows - i * group_rows)};
      }
      if (rows > 0) counts[expert] = 0;
    }
    for (int i = made + thread_index(); i < group_count; i += kThreads) groups[i] = {};
    if (thread_index() == 0) counts[logits.width] = 0;
  }
};

// A thread takes four columns of a row.
struct MixResults {
  static constexpr int kThreads = 128;
  const float* weights;
  int chosen;
  Rows results;
  bool rounded;
  ProductOutput output;

  KRAIT_DEVICE void run() const {
    constexpr int kAtOnce = 8;
    const int row = block_index().x;
    const int column = 4 * (block_index().y * kThreads + thread_index());
    if (column >= results.width) return;
    Float4 total{};
    for (int first = 0; first < chosen; first += kAtOnce) {
      Float4 parts[kAtOnce];
      float factors[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int choice = row * chosen + std::min(first + i, chosen - 1);
        factors[i] = weights[choice];
        parts[i] = load(results.row(choice), column);
      }
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) {
        if (first + i / 4 < chosen) total[i % 4] = fmaf(factors[i / 4], parts[i / 4][i % 4], total[i % 4]);
      }
    }
    finish_outputs(output, output.rows.row(row), column, total);
  }

  KRAIT_DEVICE Float4 load(const float* row, int column) const {
    if (!rounded) return load_as<Float4>(row + column);
    const auto four = load_as<Pack<Bf16, 4>>(row + column / 2);
    return {to_float(four[0]), to_float(four[1]), to_float(four[2]), to_float(four[3])};
  }
};

}  // namespace

Routes route(Context& context, const ExpertsOp& op, int group_rows) {
  const int rows = op.logits.count;
  const int experts = op.logits.width;
  const int choices = rows * op.routing.chosen;
  // Every group but an expert's last is full.
  const int in_use = std::min(choices, experts);
  const int group_count = in_use + (group_rows < rows ? (choices - in_use) / group_rows : 0);
  const Route kernel{op.routing,
                     op.logits,
                     op.choice_bias,
                     group_rows,
                     group_count,
                     context.scratch<float>("weights of choices", choices),
                     context.scratch<RowGroup>("groups of choices", group_count),
                     context.scratch<int32_t>("members of groups", static_cast<size_t>(experts) * rows),
                     context.scratch<int>("rows of experts", experts + 1)};
  launch(context, kernel, {ceil_div(rows, Route::kWarps)},
         sizeof(float) * Route::kWarps * kernel.floats_per_warp());
  return {kernel.weights, kernel.groups, kernel.members, group_count};
}

void mix_results(Context& context, const ExpertsOp& op, const Routes& routes, bool rounded) {
  launch(context,
         MixResults{routes.weights,
                    op.routing.chosen,
                    op.results,
                    rounded,
                    {.rows = op.output, .accumulate = op.accumulate}},
         {op.output.count, ceil_div(op.results.width, 4 * MixResults::kThreads)});
}

}  // namespace krait::cuda
