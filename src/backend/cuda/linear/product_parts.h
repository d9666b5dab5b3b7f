#pragma once

#include "backend/cuda/linear/exact_weights.h"
#include "backend/cuda/linear/product.h"

// What the kernels of a product do before and after they multiply.
namespace krait::cuda {

// One matrix, and some of the rows that it takes.
struct Share {
  const std::byte* weights;
  const int32_t* members;  // or null for consecutive rows
  int first;
  int count;
  int input_column;
  int output_column;

  // The output row of its `index`th.
  KRAIT_DEVICE int row(int index) const {
    return members != nullptr ? members[first + index] : first + index;
  }
};

KRAIT_DEVICE Share share_of(const Product& product, int index, int rows) {
  const Grouping& grouping = product.grouping;
  if (grouping.groups != nullptr) {
    const auto field = [](const int& value) {
      return std::bit_cast<int>(load_fresh(reinterpret_cast<const float*>(&value)));
    };
    const RowGroup& stored = grouping.groups[index];
    const RowGroup group{field(stored.matrix), field(stored.first), field(stored.count)};
    const std::byte* weights = grouping.matrices[group.matrix];
    return {weights, grouping.members, group.first, weights != nullptr ? group.count : 0, 0, 0};
  }
  const int chunks = ceil_div(product.output.rows.count, rows);
  const int matrix = index / chunks;
  const int first = index % chunks * rows;
  const std::byte* weights = grouping.matrices != nullptr ? grouping.matrices[matrix] : product.weights;
  return {weights,
          nullptr,
          first,
          weights != nullptr ? std::min(rows, product.output.rows.count - first) : 0,
          matrix * grouping.input_step,
          matrix * grouping.output_step};
}

// The packed row behind one of Product::weight_rows().
KRAIT_DEVICE int packed_row(const ProductOutput& output, int index) {
  return output.panels != nullptr ? output.panels[index / kPanelWidth] * kPanelWidth + index % kPanelWidth
                                  : index;
}

KRAIT_DEVICE const float* input_row(const ProductInput& input, int row) {
  if (input.chosen_rows != nullptr) return input.rows.row(input.chosen_rows[row]);
  return input.rows.row(input.repeats > 1 ? row / input.repeats : row);
}

KRAIT_DEVICE bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

// The values that go with codes `first` to `first + 7`, and zeros past the last.
KRAIT_DEVICE Eight eight_inputs(const float* values, int count, const int32_t* order, int first) {
  if (order == nullptr && first + 8 <= count && is_aligned(values)) return load_as<Eight>(values + first);
  Eight eight;
#pragma unroll
  for (int i = 0; i < 8; ++i)
    eight[i] = first + i < count ? values[order != nullptr ? order[first + i] : first + i] : 0;
  return eight;
}

KRAIT_DEVICE Eight eight_norm_weights(const RmsNorm& norm, int count, const int32_t* order, int first) {
  if (norm.weight != nullptr) return eight_inputs(norm.weight, count, order, first);
  return {{{1, 1, 1, 1}, {1, 1, 1, 1}}};
}

KRAIT_DEVICE float add_squares(const Eight& values, float squares) {
#pragma unroll
  for (int i = 0; i < 8; ++i) squares = fmaf(values[i], values[i], squares);
  return squares;
}

// What the norm and the gate multiply a whole row by.
KRAIT_DEVICE float row_factor(const ProductInput& input, int row, float squares) {
  const float gate = input.gates.data != nullptr ? sigmoid(*input.gates.row(row)) : 1;
  if (input.norm.weight == nullptr) return gate;
  return gate * inverse_sqrt(squares / static_cast<float>(input.rows.width) + input.norm.epsilon);
}

// Rounds to a 16-bit type, and leaves the error in `values`.
template <class T>
KRAIT_DEVICE Words4 take_rounded(Eight& values) {
  Words4 pairs;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    const Float2 rounded = unpack_pair<T>(pairs[i]);
    values[2 * i] -= rounded[0];
    values[2 * i + 1] -= rounded[1];
  }
  return pairs;
}

KRAIT_DEVICE Float4 plus(const Float4& a, const Float4& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
}

KRAIT_DEVICE Float4 gated_pairs(const Float4& sums) {
  return {silu(sums[0]) * sums[1], silu(sums[2]) * sums[3]};
}

// Takes the sums of four weight rows from `first` on, a multiple of 4, to `row` of the output. `kHurried`
// accumulates without waiting for the old values, which is quicker for a few outputs and slower for many.
template <bool kHurried = false>
KRAIT_DEVICE void finish_outputs(const ProductOutput& output, float* row, int first, Float4 sums) {
  const int width = output.rows.width;
  const int column = output.gated ? first / 2 : first;
  const int count = std::min(output.gated ? 2 : 4, width - column);
  if (count <= 0) return;
  if (output.bias != nullptr || output.scales != nullptr) {
    const int own = packed_row(output, first);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((output.gated ? i / 2 : i) >= count) continue;
      const int index = output.gated ? i % 2 * width + column + i / 2 : own + i;
      if (output.bias != nullptr) sums[i] += output.bias[index];
      if (output.scales != nullptr) sums[i] *= output.scales[index];
    }
  }
  if (output.gated) sums = gated_pairs(sums);
  float* to = row + column;
  if (output.gated_by_output || output.squared_relu) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (output.gated_by_output && i < count) sums[i] *= silu(to[i]);
      if (output.squared_relu) sums[i] *= fmaxf(sums[i], 0);
    }
  }
  if (count == 4 && is_aligned(to) && !(kHurried && output.accumulate))
    return store_as(output.accumulate ? plus(load_as<Float4>(to), sums) : sums, to);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i >= count) continue;
    if (kHurried && output.accumulate) {
      atomic_add(to + i, sums[i]);  // the only one for this output, so it is repeatable
    } else {
      to[i] = output.accumulate ? to[i] + sums[i] : sums[i];
    }
  }
}

}  // namespace krait::cuda
