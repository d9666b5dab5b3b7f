#include <algorithm>

#include "backend/cuda/linear/tiled_block.h"

namespace krait::cuda {
namespace {

// A product, and how blocks share it.
struct Tiling {
  TiledProduct tiled;
  int end_block;  // its blocks follow those of the tiling before
  int rows;       // of a share
  int shares;
  int row_blocks;
  int stages;
  int split_stages;

  constexpr int splits() const { return ceil_div(stages, split_stages); }
};

constexpr size_t kMostTilings = 2;

template <Code kCode, int kColumns>
struct TiledProducts {
  using Block = TiledBlock<kCode, kColumns>;
  static constexpr int kThreads = kTiledThreads;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr bool kAwaitsTurn = true;
  static_assert(kAwaitsTurn);  // nvcc does not count run_kernel's test as a use
  std::array<Tiling, kMostTilings> tilings;

  KRAIT_DEVICE void run() const {
    const bool second = block_index().x >= tilings[0].end_block;
    const Tiling& tiling = tilings[second ? 1 : 0];
    const Product& product = tiling.tiled.product;
    const bool grouped = product.grouping.groups != nullptr;
    const bool waits_for_groups = grouped && !product.grouping.early;
    if (waits_for_groups) await_turn();

    // Neighbouring blocks have the same group of an expert, or else the same weights.
    const int block = block_index().x - (second ? tilings[0].end_block : 0);
    const int split = block / (tiling.shares * tiling.row_blocks);
    const int inner = block % (tiling.shares * tiling.row_blocks);
    const int first_stage = split * tiling.split_stages;
    const TiledPlace place{
        share_of(product, grouped ? inner / tiling.row_blocks : inner % tiling.shares, tiling.rows),
        (grouped ? inner % tiling.row_blocks : inner / tiling.shares) * kTiledRows, first_stage,
        std::min(tiling.split_stages, tiling.stages - first_stage), split * product.output.rows.count};
    if (place.share.count == 0) return await_turn();
    Block(tiling.tiled, place).run(!waits_for_groups);
  }
};

Tiling plan_tiling(const TiledProduct& tiled, int columns) {
  const Product& product = tiled.product;
  const int most_rows = columns / product.input.planes;
  // The padding of a rounded output has to be written too.
  const int weight_rows =
      std::max(product.weight_rows(), tiled.rounded_output.width * (product.output.gated ? 2 : 1));
  const int stages = ceil_div(product.layout.inputs, stage_inputs(product.layout.code, columns));
  return {.tiled = tiled,
          .rows = most_rows,
          .shares = product.shares(most_rows),
          .row_blocks = ceil_div(weight_rows, kTiledRows),
          .stages = stages,
          .split_stages = stages};
}

// Where there are too few blocks for the GPU, each takes a part of the inputs. Returns what is then left to
// do.
std::vector<PartialSums> split_inputs(Context& context, std::span<Tiling> tilings) {
  constexpr int kLeastStages = 4;
  int blocks = 0;
  for (const Tiling& tiling : tilings) blocks += tiling.shares * tiling.row_blocks;
  const int splits = context.gpu.multiprocessors / blocks;
  std::vector<PartialSums> sums;
  if (splits < 2 || tilings[0].tiled.product.grouping.groups != nullptr) return sums;
  size_t floats = 0;
  for (Tiling& tiling : tilings) {
    const Product& product = tiling.tiled.product;
    tiling.split_stages = std::max(ceil_div(tiling.stages, splits), kLeastStages);
    floats += Rows::row_stride(product.weight_rows()) * product.output.rows.count * tiling.splits();
  }
  auto* scratch = context.scratch<float>("partial sums", floats);
  for (Tiling& tiling : tilings) {
    if (tiling.splits() == 1) continue;
    Product& product = tiling.tiled.product;
    const Rows parts{scratch, product.output.rows.count, product.weight_rows()};
    sums.push_back({parts, tiling.splits(), product.output});
    product.output = {.rows = parts, .panels = product.output.panels};
    scratch = parts.row(parts.count * tiling.splits());
  }
  return sums;
}

template <Code kCode, int kColumns>
void launch_tilings(Context& context, const std::array<Tiling, kMostTilings>& tilings, int blocks) {
  using Kernel = TiledProducts<kCode, kColumns>;
  launch(context, Kernel{tilings}, {blocks}, Kernel::Block::kSharedBytes);
}

constexpr bool has_wide_kernel(Code code) { return code != Code::kF32 && code != Code::kF16; }

}  // namespace

int tiled_columns(Code code, int columns) {
  return columns > kNarrowColumns && has_wide_kernel(code) ? kWideColumns : kNarrowColumns;
}

void tiled_products(Context& context, std::span<const TiledProduct> products) {
  while (!products.empty()) {
    const Product& first = products[0].product;
    const int columns = tiled_columns(first.layout.code, first.grouping.groups != nullptr
                                                             ? first.grouping.group_rows
                                                             : first.output.rows.count * first.input.planes);
    std::array<Tiling, kMostTilings> all{};
    const std::span tilings(all.data(), std::min(products.size(), kMostTilings));
    for (size_t i = 0; i < tilings.size(); ++i) tilings[i] = plan_tiling(products[i], columns);
    const std::vector<PartialSums> sums = split_inputs(context, tilings);
    int blocks = 0;
    for (Tiling& tiling : tilings)
      tiling.end_block = blocks += tiling.shares * tiling.row_blocks * tiling.splits();
    with_code(first.layout.code, [&]<Code kCode>() {
      if (columns == kNarrowColumns) return launch_tilings<kCode, kNarrowColumns>(context, all, blocks);
      if constexpr (has_wide_kernel(kCode)) launch_tilings<kCode, kWideColumns>(context, all, blocks);
    });
    finish_sums(context, sums);
    products = products.subspan(tilings.size());
  }
}

}  // namespace krait::cuda
