#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/linear.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/product_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockRows = 96;         // input rows that stay in L2 while the weights pass
constexpr size_t kLookahead = 4096;    // bytes
constexpr size_t kRefinedTokens = 64;  // the largest outputs of a refined matrix

// One of the `passes` that tiles of input rows make over the same panels.
template <class Format>
struct Pass {
  const typename Format::InputGroup* inputs;  // [groups][stride], which makes one stream
  int stride;
  int groups;
  int index = 0;
  int passes = 1;
};

// out[i] = keep * out[i] + panels[i] * inputs. Two panels side by side are two streams from memory, which
// some processors read faster than one.
template <int kRows, int kPanels, class Format>
HWY_NOINLINE void multiply_tile(const std::byte* const* panels, const PanelSums* out,
                                const Pass<Format>& pass) {
  using Unit = Format::Unit;
  constexpr int kVectors = std::min(4, tile_vectors(kRows, 2 * Format::kRows));
  constexpr int kSweeps = kPanelVectors / kVectors;
  // A single sweep fetches a little ahead of itself. Several share out the next panel between them.
  const int sweeps = kSweeps * pass.passes;
  const size_t panel_bytes = sizeof(Unit) * Format::kUnitsPerGroup * pass.groups;
  const size_t step = ceil_div(kCacheLine, sweeps);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    size_t ahead =
        sweeps == 1 ? kLookahead : panel_bytes + panel_bytes * (pass.index * kSweeps + sweep) / sweeps;
    const int column = sweep * kVectors * kLanes;
    Floats sums[kPanels][kRows][kVectors];
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].open(column, sums[i]);
    const auto* inputs = pass.inputs;
    for (size_t unit = 0; unit < size_t{Format::kUnitsPerGroup} * pass.groups; inputs += pass.stride) {
      for (int part = 0; part < Format::kUnitsPerGroup; ++part, ++unit) {
        HWY_UNROLL(17)
        for (size_t line = 0; line < sizeof(Unit) / kCacheLine; ++line, ahead += step) {
          HWY_UNROLL(2)
          for (int i = 0; i < kPanels; ++i) prefetch(panels[i] + ahead);
        }
        HWY_UNROLL(2)
        for (int i = 0; i < kPanels; ++i)
          Format::add(reinterpret_cast<const Unit*>(panels[i])[unit], part, column, inputs, sums[i]);
      }
    }
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].close(column, sums[i]);
  }
}

template <class Format>
class Product {
 public:
  Product(Context& context, const LinearOp& op)
      : context_(context),
        op_(op),
        layout_(op.weights.shape),
        tiles_(ceil_div(op.input.count, Format::kRows)),
        inputs_(context.shared.get<InputGroup>(static_cast<size_t>(op.input.count) * layout_.groups)) {}

  void run() {
    context_.pool.run(tiles_, [&](int tile, int thread) HWY_ATTR { prepare(tile, context_.own[thread]); });

    // A task takes a block of tiles and an output panel. For one row it takes two, far apart so that each
    // continues a stream of the task before. A small matrix is cut into more blocks, to occupy every thread.
    const int enough_tasks = 4 * context_.pool.size();
    const bool two =
        op_.input.count == 1 && !op_.weights.shape.gated && layout_.output_panels >= 2 * enough_tasks;
    const int spacing = ceil_div(layout_.output_panels, two ? 2 : 1);
    const int blocks =
        std::clamp(ceil_div(enough_tasks, spacing), ceil_div(op_.input.count, kBlockRows), tiles_);
    context_.pool.run(blocks * spacing, [&](int task, int /*thread*/) HWY_ATTR {
      const int block = task / spacing;
      multiply(task % spacing, spacing, block * tiles_ / blocks, (block + 1) * tiles_ / blocks);
    });
  }

  // Adds the second matrix's part to the panels that hold a row's largest outputs.
  void refine(int tile, int row_in_tile) const {
    float* outputs = op_.output.row(first_row(tile) + row_in_tile);
    std::array<TokenLogprob, kRefinedTokens> storage;
    const std::span largest(storage.data(), std::min<size_t>(storage.size(), op_.output.width));
    find_largest(std::span(outputs, op_.output.width), largest);
    std::ranges::sort(largest, {}, &TokenLogprob::token);
    for (int last_index = -1; const TokenLogprob& entry : largest) {
      const int index = entry.token / kPanelWidth;
      if (index == std::exchange(last_index, index)) continue;
      const std::byte* second = panel(layout_.panels + index);
      const PanelSums out{outputs + index * kPanelWidth, 0, 1};
      multiply_tile<1, 1, Format>(&second, &out,
                                  {inputs_of(tile) + row_in_tile, rows_in(tile), layout_.groups});
    }
  }

  void refine() const {
    context_.pool.run(tiles_ * Format::kRows, [&](int task, int /*thread*/) HWY_ATTR {
      if (task / tiles_ < rows_in(task % tiles_)) refine(task % tiles_, task / tiles_);
    });
  }

 private:
  using InputGroup = Format::InputGroup;

  // Tiles are as equal as can be, since a short one would waste its pass.
  int first_row(int tile) const { return tile * op_.input.count / tiles_; }
  int rows_in(int tile) const { return first_row(tile + 1) - first_row(tile); }
  InputGroup* inputs_of(int tile) const {
    return inputs_ + static_cast<size_t>(first_row(tile)) * layout_.groups;
  }
  const std::byte* panel(int index) const { return op_.weights.data + index * layout_.panel_bytes; }

  void prepare(int tile, Workspace& workspace) const {
    const int padded = layout_.groups * kGroupSize;
    auto* values = workspace.get<float>(padded);
    std::fill(values + op_.input.width, values + padded, 0.0F);
    const int rows = rows_in(tile);
    for (int row = 0; row < rows; ++row) {
      normalize(op_.input.row(first_row(tile) + row), op_.norm, op_.input.width, values);
      InputGroup* groups = inputs_of(tile) + row;
      for (int i = 0; i < layout_.groups; ++i) Format::store_group(values + i * kGroupSize, groups[i * rows]);
    }
  }

  void multiply(int index, int spacing, int first_tile, int end_tile) const {
    const bool gated = op_.weights.shape.gated;
    const int count = index + spacing < layout_.panels ? 2 : 1;
    const std::byte* panels[] = {panel(index), panel(index + spacing)};
    HWY_ALIGN_MAX float sums[2][Format::kRows * kPanelWidth];
    const PanelSums out[] = {{sums[0], kPanelWidth}, {sums[1], kPanelWidth}};
    for (int tile = first_tile; tile < end_tile; ++tile) {
      const Pass<Format> pass{inputs_of(tile), rows_in(tile), layout_.groups, tile - first_tile,
                              end_tile - first_tile};
      const float* outputs = op_.output.row(first_row(tile)) + index * kPanelWidth;
      for (int row = 0; row < pass.stride; ++row) prefetch(outputs + row * op_.output.stride(), kPanelWidth);
      if (op_.input.count == 1 && count == 2) {
        multiply_tile<1, 2>(panels, out, pass);
      } else {
        with_constant<Format::kRows>(pass.stride, [&]<int kRows>() KRAIT_INLINE_LAMBDA {
          for (int i = 0; i < count; ++i) multiply_tile<kRows, 1>(panels + i, out + i, pass);
        });
      }
      write(sums[0], gated ? sums[1] : nullptr, tile, index * kPanelWidth);
      if (count == 2 && !gated) write(sums[1], nullptr, tile, (index + spacing) * kPanelWidth);
    }
  }

  HWY_INLINE void write(const float* sums, const float* gated_values, int tile, int first_column) const {
    const auto biased = [&](const float* sum, int weight_row) HWY_ATTR {
      return op_.bias != nullptr ? hn::Add(load(sum), load(op_.bias + weight_row)) : load(sum);
    };
    const int rows = rows_in(tile);
    float* out = op_.output.row(first_row(tile));
    for (int row = 0; row < rows; ++row, out += op_.output.stride()) {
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
  InputGroup* inputs_;  // [tile][group][row]
};

void run_linear(Context& context, const LinearOp& op) {
  with_format(op.weights.shape.format, [&]<class Format>() HWY_ATTR {
    Product<Format> product(context, op);
    product.run();
    if (op.weights.shape.format == WeightFormat::kInt4Refined) product.refine();
  });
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
