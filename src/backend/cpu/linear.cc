#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/linear.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/panel_product-inl.h"
#include "backend/cpu/quantized_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMaxStreams = 4;   // panels that a thread reads side by side: one stream cannot fill the bus
constexpr int kBlockRows = 192;  // input rows that stay in L2 while the weights pass
constexpr size_t kRefinedTokens = 64;  // the largest outputs of a refined matrix
constexpr size_t kCacheLine = 64;

// The panels that one task multiplies, and which of `passes` tiles of rows it is on.
struct PanelSet {
  std::array<const std::byte*, kMaxStreams> panels{};
  int count = 0;
  int pass = 0;
  int passes = 1;
};

// A format says how a tile of up to kRows input rows is stored, and multiplies it:
// sums[panel][kRows][kPanelWidth] = panel * tile.
template <class T>
struct PlainFormat {
  static constexpr int kRows = kTileRows;
  static constexpr int kDepthPerGroup = hwy::IsSame<T, BF16Pair>() ? kGroupSize / 2 : kGroupSize;

  static size_t stride(int groups) { return Rows::row_stride(groups * kDepthPerGroup); }
  static size_t row_bytes(int groups) { return sizeof(float) * stride(groups); }

  static void store_row(const float* values, int groups, int row, int /*rows*/, std::byte* tile) {
    using Element = hwy::If<hwy::IsSame<T, BF16Pair>(), hwy::bfloat16_t, float>;
    auto* to = reinterpret_cast<Element*>(tile + row * row_bytes(groups));
    for (int i = 0; i < groups * kGroupSize; i += kLanes) store(load(values + i), to + i);
  }

  static void multiply(const PanelSet& set, const std::byte* tile, int rows, int groups, float* sums) {
    const int depth = groups * kDepthPerGroup;
    const int slice = set.passes == 1 ? kDepthPerGroup : depth;
    for (int k = 0; k < depth; k += slice) {
      for (int i = 0; i < set.count; ++i) {
        panel_product({reinterpret_cast<const float*>(tile) + k, stride(groups)}, rows,
                      reinterpret_cast<const T*>(set.panels[i]) + k * kPanelWidth, slice,
                      {sums + i * kRows * kPanelWidth, kPanelWidth, k == 0 ? 0.0F : 1.0F});
      }
    }
  }
};

// A tile is [group][row], which a product reads as one stream.
template <class Block>
struct QuantizedFormat {
  static constexpr int kRows = kQuantizedTileRows;

  static size_t row_bytes(int groups) { return sizeof(InputGroup) * groups; }

  static void store_row(const float* values, int groups, int row, int rows, std::byte* tile) {
    auto* to = reinterpret_cast<InputGroup*>(tile) + row;
    for (int group = 0; group < groups; ++group)
      quantize_group<Block>(values + group * kGroupSize, to[group * rows]);
  }

  template <int kCount>
  static HWY_NOINLINE void multiply_rows(const PanelSet& set, const InputGroup* inputs, int groups,
                                         float* sums) {
    // Each pass fetches its share of the panels that the next task will start on.
    constexpr int kLines = sizeof(Block) / kCacheLine;
    const int first_line = kLines * set.pass / set.passes;
    const int end_line = kLines * (set.pass + 1) / set.passes;
    for (int group = 0; group < groups; ++group, inputs += kCount) {
      for (int i = 0; i < set.count; ++i) {
        const Block* block = reinterpret_cast<const Block*>(set.panels[i]) + group;
        const auto* ahead = reinterpret_cast<const std::byte*>(block + (set.passes == 1 ? 2 : groups));
        for (int line = first_line; line < end_line; ++line)
          __builtin_prefetch(ahead + line * kCacheLine, 0, 2);
        add_block<kCount>(*block, inputs, sums + i * kRows * kPanelWidth);
      }
    }
  }

  static void multiply(const PanelSet& set, const std::byte* tile, int rows, int groups, float* sums) {
    for (int i = 0; i < set.count; ++i) std::fill_n(sums + i * kRows * kPanelWidth, rows * kPanelWidth, 0.0F);
    with_constant<kRows>(rows, [&]<int kCount>() HWY_ATTR {
      multiply_rows<kCount>(set, reinterpret_cast<const InputGroup*>(tile), groups, sums);
    });
  }
};

template <class Format>
class Product {
 public:
  Product(Context& context, const LinearOp& op)
      : context_(context),
        op_(op),
        layout_(op.weights.shape),
        tiles_(ceil_div(op.input.count, Format::kRows)),
        tile_bytes_(round_up(Format::kRows * Format::row_bytes(layout_.groups), kCacheLine)),
        inputs_(context.shared.get<std::byte>(tiles_ * tile_bytes_)) {}

  void run() {
    context_.pool.run(tiles_, [&](int tile, int thread) HWY_ATTR { prepare(tile, context_.own[thread]); });

    // A task takes some output panels, far apart so that each continues a stream of the task before, and a
    // block of tiles. A small matrix is cut into more blocks, to occupy every thread.
    const int enough_tasks = 4 * context_.pool.size();
    const int most_outputs = tiles_ > 1 ? 1 : kMaxStreams / (op_.weights.shape.gated ? 2 : 1);
    const int spacing =
        ceil_div(layout_.output_panels, std::clamp(layout_.output_panels / enough_tasks, 1, most_outputs));
    const int blocks =
        std::clamp(ceil_div(enough_tasks, spacing), ceil_div(op_.input.count, kBlockRows), tiles_);
    context_.pool.run(blocks * spacing, [&](int task, int /*thread*/) HWY_ATTR {
      const int block = task / spacing;
      multiply(task % spacing, spacing, block * tiles_ / blocks, (block + 1) * tiles_ / blocks);
    });
  }

  // Adds the second matrix's part to the panels that hold a row's largest outputs.
  void refine(int row) const {
    std::array<TokenLogprob, kRefinedTokens> storage;
    const std::span largest(storage.data(), std::min<size_t>(storage.size(), op_.output.width));
    find_largest(std::span(op_.output.row(row), op_.output.width), largest);
    std::ranges::sort(largest, {}, &TokenLogprob::token);
    const int tile = row / Format::kRows;
    const auto* inputs =
        reinterpret_cast<const InputGroup*>(inputs_ + tile * tile_bytes_) + row % Format::kRows;
    for (int last_panel = -1; const TokenLogprob& entry : largest) {
      const int index = entry.token / kPanelWidth;
      if (index == std::exchange(last_panel, index)) continue;
      const auto* blocks = reinterpret_cast<const Int4Block*>(panel(layout_.panels + index));
      for (int group = 0; group < layout_.groups; ++group) {
        add_block<1>(blocks[group], inputs + group * rows_in(tile),
                     op_.output.row(row) + index * kPanelWidth);
      }
    }
  }

 private:
  int rows_in(int tile) const { return std::min(Format::kRows, op_.input.count - tile * Format::kRows); }
  const std::byte* panel(int index) const { return op_.weights.data + index * layout_.panel_bytes; }

  void prepare(int tile, Workspace& workspace) const {
    const int padded = layout_.groups * kGroupSize;
    auto* values = workspace.get<float>(padded);
    std::fill(values + op_.input.width, values + padded, 0.0F);
    for (int row = 0; row < rows_in(tile); ++row) {
      normalize(op_.input.row(tile * Format::kRows + row), op_.norm, op_.input.width, values);
      Format::store_row(values, layout_.groups, row, rows_in(tile), inputs_ + tile * tile_bytes_);
    }
  }

  void multiply(int first_panel, int spacing, int first_tile, int end_tile) const {
    const bool gated = op_.weights.shape.gated;
    PanelSet set{.passes = end_tile - first_tile};
    for (int index = first_panel; index < layout_.output_panels; index += spacing) {
      set.panels[set.count++] = panel(index);
      if (gated) set.panels[set.count++] = panel(layout_.output_panels + index);
    }
    HWY_ALIGN_MAX float sums[kMaxStreams][Format::kRows * kPanelWidth];
    for (int tile = first_tile; tile < end_tile; ++tile, ++set.pass) {
      Format::multiply(set, inputs_ + tile * tile_bytes_, rows_in(tile), layout_.groups, sums[0]);
      for (int i = 0, index = first_panel; i < set.count; i += gated ? 2 : 1, index += spacing) {
        write(sums[i], gated ? sums[i + 1] : nullptr, tile, index * kPanelWidth);
      }
    }
  }

  HWY_INLINE void write(const float* sums, const float* gated_values, int tile, int first_column) const {
    const auto biased = [&](const float* sum, int weight_row) HWY_ATTR {
      return op_.bias != nullptr ? hn::Add(load(sum), load(op_.bias + weight_row)) : load(sum);
    };
    for (int row = 0; row < rows_in(tile); ++row) {
      float* out = op_.output.row(tile * Format::kRows + row);
      for (int i = 0; i < kPanelWidth; i += kLanes) {
        const int column = first_column + i;
        Floats result = biased(sums + row * kPanelWidth + i, column);
        if (gated_values != nullptr) {
          result =
              hn::Mul(silu(result), biased(gated_values + row * kPanelWidth + i, op_.output.width + column));
        }
        store(op_.accumulate ? hn::Add(result, load(out + column)) : result, out + column);
      }
    }
  }

  Context& context_;
  const LinearOp& op_;
  PanelLayout layout_;
  int tiles_;
  size_t tile_bytes_;
  std::byte* inputs_;  // [tile][tile_bytes_]
};

void run_linear(Context& context, const LinearOp& op) {
  switch (op.weights.shape.format) {
    case WeightFormat::kF32:
      return Product<PlainFormat<float>>(context, op).run();
    case WeightFormat::kF16:
      return Product<PlainFormat<hwy::float16_t>>(context, op).run();
    case WeightFormat::kBF16Dot:  // pack() leaves this format only where the instruction exists
#if HWY_NATIVE_DOT_BF16
      return Product<PlainFormat<BF16Pair>>(context, op).run();
#endif
    case WeightFormat::kBF16:
      return Product<PlainFormat<hwy::bfloat16_t>>(context, op).run();
    case WeightFormat::kInt8:
      return Product<QuantizedFormat<Int8Block>>(context, op).run();
    case WeightFormat::kInt4:
    case WeightFormat::kInt4Refined: {
      Product<QuantizedFormat<Int4Block>> product(context, op);
      product.run();
      if (op.weights.shape.format == WeightFormat::kInt4) return;
      context.pool.run(op.input.count, [&](int row, int /*thread*/) HWY_ATTR { product.refine(row); });
    }
  }
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_linear);
void linear(Context& context, const LinearOp& op) { HWY_DYNAMIC_DISPATCH(run_linear)(context, op); }

}  // namespace krait::cpu
#endif
