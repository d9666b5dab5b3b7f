// The kernels before and after a product of many rows.
#include <algorithm>

#include "backend/cuda/linear/product_parts.h"
#include "backend/cuda/linear/rounded.h"

namespace krait::cuda {
namespace {

// A block for each row.
struct RoundInputs {
  static constexpr int kThreads = 256;
  struct Shared {
    Words4 pairs[kThreads];
    float partials[kThreads / kWarpSize];
  };
  ProductInput input;
  const int32_t* order;
  RoundedRows output;
  bool float16;

  KRAIT_DEVICE void run() const {
    Shared& shared = *shared_memory<Shared>();
    const int row = block_index().x;
    const float* from = input_row(input, row);
    const int count = input.rows.width;
    const int own = 8 * thread_index();
    Eight norm = eight_norm_weights(input.norm, count, order, own);
    Eight values = eight_inputs(from, count, order, own);
    float squares = add_squares(values, 0);
    if (input.norm.weight != nullptr) {
      for (int first = own + 8 * kThreads; first < count; first += 8 * kThreads)
        squares = add_squares(eight_inputs(from, count, order, first), squares);
      squares = block_sum<kThreads>(squares, shared.partials);
    }
    const float factor = row_factor(input, row, squares);
    for (int first = own; first - 8 * lane_index() < output.width; first += 8 * kThreads) {
      Eight scaled;
#pragma unroll
      for (int i = 0; i < 8; ++i) scaled[i] = values[i] * factor * norm[i];
      if (first + 8 * kThreads - 8 * lane_index() < output.width) {
        norm = eight_norm_weights(input.norm, count, order, first + 8 * kThreads);
        values = eight_inputs(from, count, order, first + 8 * kThreads);
      }
      for (int plane = 0; plane < input.planes; ++plane) {
        const Words4 pairs = in_order(float16 ? take_rounded<F16>(scaled) : take_rounded<Bf16>(scaled));
        if (first < output.width)
          store_as(pairs, output.row(plane * output.count + row) + sizeof(Bf16) * first);
      }
    }
  }

  // A warp holds whole steps.
  KRAIT_DEVICE Words4 in_order(const Words4& pairs) const {
    if (output.lane_pairs == 1) return pairs;
    sync_warp();
#pragma unroll
    for (int i = 0; i < 4; ++i) shared_memory<uint32_t>()[output.place_of(4 * thread_index() + i)] = pairs[i];
    sync_warp();
    return shared_memory<Shared>()->pairs[thread_index()];
  }
};

// A block for each packed row.
struct UnpackMatrix {
  static constexpr int kThreads = 128;
  Layout layout;
  const std::byte* matrix;
  Words4* output;

  KRAIT_DEVICE void run() const {
    const int eights = layout.padded_inputs / 8;
    for (int i = thread_index(); i < eights; i += kThreads) {
      Eight weights = eight_weights(layout, matrix, block_index().x, 8 * i);
      output[static_cast<size_t>(block_index().x) * eights + i] = take_rounded<Bf16>(weights);
    }
  }
};

// Block (row, columns, which sums). A thread takes four rows of weights.
struct FinishSums {
  static constexpr int kThreads = 128;
  static constexpr size_t kMostSums = 3;
  PartialSums all[kMostSums];

  KRAIT_DEVICE void run() const {
    const PartialSums& sums = all[block_index().z];
    const int row = block_index().x;
    const int first = 4 * (block_index().y * kThreads + thread_index());
    if (row >= sums.output.rows.count || first >= sums.parts.width) return;
    Float4 total{};
#pragma unroll 8
    for (int part = 0; part < sums.count; ++part)
      total = plus(total, load_as<Float4>(sums.parts.row(part * sums.output.rows.count + row) + first));
    finish_outputs(sums.output, sums.output.rows.row(row), first, total);
  }
};

}  // namespace

RoundedRows round_inputs(Context& context, const ProductInput& input, const int32_t* order, RoundedRows form,
                         DType type) {
  form.data = context.scratch<std::byte>("rounded inputs", form.row_bytes * form.count * input.planes);
  launch(context, RoundInputs{input, order, form, type == DType::kF16}, {form.count},
         sizeof(RoundInputs::Shared));
  return form;
}

const std::byte* unpack(Context& context, const Layout& layout, const std::byte* matrix) {
  auto* output =
      context.scratch<Words4>("unpacked matrix", static_cast<size_t>(layout.rows) * layout.padded_inputs / 8);
  launch(context, UnpackMatrix{layout, matrix, output}, {layout.rows});
  return reinterpret_cast<const std::byte*>(output);
}

void finish_sums(Context& context, std::span<const PartialSums> sums) {
  while (!sums.empty()) {
    FinishSums kernel{};
    Grid grid{0, 0, 0};
    for (; !sums.empty() && grid.z < static_cast<int>(FinishSums::kMostSums); sums = sums.subspan(1)) {
      kernel.all[grid.z++] = sums[0];
      grid.x = std::max(grid.x, sums[0].output.rows.count);
      grid.y = std::max(grid.y, ceil_div(sums[0].parts.width, 4 * FinishSums::kThreads));
    }
    launch(context, kernel, grid);
  }
}

}  // namespace krait::cuda
