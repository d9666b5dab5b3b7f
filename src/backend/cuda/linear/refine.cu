// Adds the product with a refined matrix's second half to the largest outputs.
//
// A row's outputs are dealt out to kRefinedParts parts in short runs. At least that many reach the least of
// the parts' peaks, and usually no more than a few hundred do, so that is a threshold which needs no sorting.
#include <algorithm>

#include "backend/cuda/linear/product_parts.h"

namespace krait::cuda {
namespace {

constexpr int kRefinedParts = 2 * kWarpSize;
constexpr int kRefineThreads = 256;
constexpr int kRunOutputs = 8;
constexpr int kOutputsPerRound = kRefinedParts * kRefineThreads;

// Blocks are (row, part). This is the thread's output in the first round.
KRAIT_DEVICE int first_dealt_output() {
  return (thread_index() / kRunOutputs * kRefinedParts + block_index().y) * kRunOutputs +
         thread_index() % kRunOutputs;
}

struct FindPeaks {
  static constexpr int kThreads = kRefineThreads;
  Rows outputs;
  float* peaks;  // [rows][parts]

  KRAIT_DEVICE void run() const {
    const float* row = outputs.row(block_index().x);
    float peak = -INFINITY;
#pragma unroll 8
    for (int i = first_dealt_output(); i < outputs.width; i += kOutputsPerRound) peak = fmaxf(peak, row[i]);
    peak = block_reduce<kThreads>(peak, shared_memory<float>(), [](float a, float b) { return fmaxf(a, b); });
    if (thread_index() == 0) peaks[block_index().x * kRefinedParts + block_index().y] = peak;
  }
};

struct RefineOutputs {
  static constexpr int kThreads = kRefineThreads;
  Product product;     // with the second matrix
  const float* peaks;  // or null, for all outputs

  KRAIT_DEVICE void run() const {
    constexpr int kAtOnce = 16;
    const int width = product.output.rows.width;
    float* row = product.output.rows.row(block_index().x);
    float threshold = -INFINITY;
    if (peaks != nullptr) {
      const float* own = peaks + block_index().x * kRefinedParts + lane_index();
      threshold = -warp_max(-fminf(own[0], own[kWarpSize]));
    }
    const int first = first_dealt_output();
    for (int start = 0; start < width; start += kAtOnce * kOutputsPerRound) {
      uint32_t waiting = 0;  // a bit for each round
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int output = start + first + i * kOutputsPerRound;
        if (output < width && row[output] > threshold) waiting |= 1U << i;
      }
      while (const uint32_t lanes = ballot(waiting != 0)) {
        const int lane = lowest_one(lanes);
        const int output = shuffle(start + first + lowest_one(waiting) * kOutputsPerRound, lane);
        const float correction = correction_of(packed_row(product.output, output));
        if (lane_index() != lane) continue;
        row[output] += correction;
        waiting &= waiting - 1;
      }
    }
  }

  KRAIT_DEVICE static int lowest_one(uint32_t word) { return count_ones((word - 1) & ~word); }

  KRAIT_DEVICE float correction_of(int weight_row) const {
    const int count = product.layout.inputs;
    const float* from = input_row(product.input, block_index().x);
    for (int at = 64 * lane_index(); at < product.layout.row_bytes; at += 64 * kWarpSize)
      prefetch(product.weights + static_cast<size_t>(weight_row) * product.layout.row_bytes + at);
    float sum = 0;
    float squares = 0;
    for (int first = 8 * lane_index(); first < count; first += 8 * kWarpSize) {
      const Eight weights = eight_weights(product.layout, product.weights, weight_row, first);
      const Eight values = eight_inputs(from, count, nullptr, first);
      const Eight norm = eight_norm_weights(product.input.norm, count, nullptr, first);
      squares = add_squares(values, squares);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum = fmaf(values[i] * norm[i], weights[i], sum);
    }
    const float* scales = product.output.scales;
    return warp_sum(sum) * row_factor(product.input, block_index().x, warp_sum(squares)) *
           (scales != nullptr ? scales[weight_row] : 1);
  }
};

}  // namespace

void refine(Context& context, Product product) {
  constexpr int kMostOutputsRefinedWhole = 1024;
  const Rows outputs = product.output.rows;
  const Grid grid{outputs.count, std::min(ceil_div(outputs.width, kRunOutputs), kRefinedParts)};
  float* peaks = nullptr;
  if (outputs.width > kMostOutputsRefinedWhole && !product.output.accumulate) {
    peaks = context.scratch<float>("peaks of outputs", static_cast<size_t>(outputs.count) * kRefinedParts);
    launch(context, FindPeaks{outputs, peaks}, grid, sizeof(float) * kRefineThreads / kWarpSize);
  }
  product.weights += product.layout.second_at;
  product.layout.second_at = 0;
  launch(context, RefineOutputs{product, peaks}, grid);
}

}  // namespace krait::cuda
