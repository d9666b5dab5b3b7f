#include <algorithm>
#include <bit>

#include "backend/cuda/recurrence/gates.h"

namespace krait::cuda {
namespace {

// A team of threads normalizes and gates one part of a row. It reads a part once if its registers hold it.
// Parts and heads are whole Packs of kWidth elements, and aligned so.
template <int kWidth>
struct FinishOutputs {
  static constexpr int kThreads = 512;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr bool kAwaitsTurn = true;
  static constexpr int kHeld = 4;  // Packs in a thread
  using Floats = Pack<float, kWidth>;

  Recurrence op;
  const RowPlace* rows;
  int team_shift;  // log2 of a team's threads
  int parts;       // in a row
  bool skips_stepped;

  struct Part {
    int first;  // column
    float* output;
    const float* z;
    const Bf16* chunked;  // where its row's y is, if not in `output`
  };

  KRAIT_DEVICE void run() const {
    const OutputNorm& norm = op.output_norm;
    const int team = 1 << team_shift;
    const int index = block_index().x * (kThreads >> team_shift) + (thread_index() >> team_shift);
    const int row = std::min(index / parts, op.output.count - 1);
    Part part{index % parts * norm.length, op.output.row(row), norm.z.row(row), nullptr};
    if (op.chunked != nullptr) {
      const RunPlan& own = op.plan.runs.data[rows[row].run];
      if (own.is_chunked(rows[row].position))
        part.chunked = op.chunked_token(own, rows[row].position) + op.columns.outputs;
    }
    const bool works = index / parts == row && (part.chunked != nullptr || !skips_stepped);
    const int length = works ? norm.length : 0;
    const int start = (thread_index() & (team - 1)) * kWidth;
    const int step = team * kWidth;
    const float* weights = norm.norm.weight;
    if (weights != nullptr && !norm.shares_weights) weights += part.first;
    for (int i = start; i < length && weights != nullptr && op.chunked == nullptr; i += step)
      prefetch(weights + i);
    await_turn();

    Floats y[kHeld];
    Floats factors[kHeld];  // that come after the norm
    float squares = 0;
    const auto load_from = [&](int first) {
#pragma unroll
      for (int j = 0; j < kHeld; ++j) {
        if (first + j * step < length) load(part, first + j * step, y[j], factors[j]);
      }
      float sum = 0;
#pragma unroll
      for (int j = 0; j < kHeld; ++j) {
        if (first + j * step < length) sum += apply_gate(weights, first + j * step, y[j], factors[j]);
      }
      return sum;
    };
    for (int first = start; first < length; first += kHeld * step) squares += load_from(first);
    const float factor = norm_factor(norm, team_sum(squares));
    for (int first = start; first < length; first += kHeld * step) {
      if (length > kHeld * step) load_from(first);
#pragma unroll
      for (int j = 0; j < kHeld; ++j) {
        if (first + j * step >= length) break;
#pragma unroll
        for (int e = 0; e < kWidth; ++e) y[j][e] *= factor * factors[j][e];
        store_as(y[j], part.output + part.first + first + j * step);
      }
    }
  }

  KRAIT_DEVICE void load(const Part& part, int offset, Floats& y, Floats& z) const {
    int column = part.first + offset;
    z = load_as<Floats>(part.z + column);
    if (part.chunked == nullptr) {
      y = load_as<Floats>(part.output + column);
      return;
    }
    if (const int padding = op.shape.value_stride() - op.shape.value_dim; padding > 0)
      column += column / op.shape.value_dim * padding;
    const auto narrow = load_as<Pack<Bf16, kWidth>>(part.chunked + column);
#pragma unroll
    for (int e = 0; e < kWidth; ++e) y[e] = to_float(narrow[e]);
  }

  // Turns z into the factors that follow the norm. Returns the sum of the squares that the norm sees.
  KRAIT_DEVICE float apply_gate(const float* weights, int offset, Floats& y, Floats& z) const {
    const Floats weight = weights != nullptr ? load_as<Floats>(weights + offset) : Floats{};
    float squares = 0;
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      const float gate = output_gate(op.output_norm, z[e]);
      y[e] *= op.output_norm.before_gate ? 1 : gate;
      z[e] = (op.output_norm.before_gate ? gate : 1) * (weights != nullptr ? weight[e] : 1);
      squares = fmaf(y[e], y[e], squares);
    }
    return squares;
  }

  KRAIT_DEVICE float team_sum(float value) const {
    const int warps = (1 << team_shift) / kWarpSize;
    for (int distance = 1; distance < kWarpSize && distance < 1 << team_shift; distance *= 2)
      value += shuffle_xor(value, distance);
    if (warps <= 1) return value;
    float* partials = shared_memory<float>();
    if (lane_index() == 0) partials[warp_index()] = value;
    sync_block();
    value = 0;
    for (int warp = 0; warp < warps; ++warp) value += partials[(warp_index() & -warps) + warp];
    return value;
  }
};

template <int kWidth>
void launch_finish(Context& context, const Recurrence& op, bool skips_stepped) {
  using Kernel = FinishOutputs<kWidth>;
  const int length = op.output_norm.length;
  const int parts = op.shape.values_width() / length;
  const unsigned team =
      std::min<unsigned>(std::bit_ceil<unsigned>(ceil_div(length, kWidth * Kernel::kHeld)), Kernel::kThreads);
  launch(context, Kernel{op, context.step.rows, std::countr_zero(team), parts, skips_stepped},
         {ceil_div(op.output.count * parts, static_cast<int>(Kernel::kThreads / team))},
         sizeof(float) * Kernel::kThreads / kWarpSize);
}

}  // namespace

void finish_outputs(Context& context, const Recurrence& op) {
  const bool skips_stepped = steps_finish_outputs(context, op);
  if (skips_stepped && op.plan.chunks.count == 0) return;
  const OutputNorm& norm = op.output_norm;
  const bool aligned = norm.length % 4 == 0 && op.shape.value_dim % 4 == 0 && is_aligned(norm.norm.weight) &&
                       is_aligned(norm.z) && is_aligned(op.output);
  aligned ? launch_finish<4>(context, op, skips_stepped) : launch_finish<1>(context, op, skips_stepped);
}

}  // namespace krait::cuda
