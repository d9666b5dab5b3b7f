#include <hwy/cache_control.h>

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
// Into L1. It speeds up Zen 5's decoding, and processors before AVX-512 are left to their own prefetchers.
constexpr bool kPairsNeedPrefetching = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

// One of the `passes` that tiles of input rows make over the same panels.
template <class Format>
struct Pass {
  const typename Format::InputGroup* inputs;  // [groups][stride], which makes one stream
  int stride;
  const PanelLayout& layout;
  int index = 0;
  int passes = 1;
};

// out[i] = keep * out[i] + panels[i] * inputs. Two panels side by side are two streams from memory, which
// are read faster than one.
template <int kRows, int kPanels, class Format>
HWY_NOINLINE void multiply_tile(const std::byte* const* panels, const PanelSums* out,
                                const Pass<Format>& pass) {
  using Unit = Format::Unit;
  constexpr int kVectors = std::min(4, tile_vectors(kRows, 2 * Format::kRows));
  constexpr int kSweeps = kPanelVectors / kVectors;
  // A single sweep fetches a little ahead of itself. Several share out the next panel between them.
  const int sweeps = kSweeps * pass.passes;
  const size_t panel_bytes = pass.layout.panel_bytes;
  [[maybe_unused]] const size_t step = ceil_div(kCacheLine, sweeps);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    [[maybe_unused]] size_t ahead =
        sweeps == 1 ? kLookahead : panel_bytes + panel_bytes * (pass.index * kSweeps + sweep) / sweeps;
    const int column = sweep * kVectors * kLanes;
    Floats sums[kPanels][kRows][kVectors];
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].open(column, sums[i]);
    size_t at = 0;  // bytes into each panel
    const auto advance = [&](size_t bytes) KRAIT_INLINE_LAMBDA {
      if constexpr (kPanels == 1) {
        HWY_UNROLL(17)
        for (size_t line = 0; line < bytes / kCacheLine; ++line, ahead += step) prefetch(panels[0] + ahead);
      } else if constexpr (kPairsNeedPrefetching) {
        HWY_UNROLL(17)
        for (size_t line = 0; line < bytes / kCacheLine; ++line, ahead += step) {
          hwy::Prefetch(panels[0] + ahead);
          hwy::Prefetch(panels[1] + ahead);
        }
      }
      return std::exchange(at, at + bytes);
    };
    // Only scaled formats have more than one span.
    const auto* inputs = pass.inputs;
    for (int left = pass.layout.groups; left > 0;) {
      const bool offsets = pass.layout.has_offsets();
      const size_t header = at;
      if constexpr (ScaledFormat<Format>) advance(sizeof(SpanHeader::factors));
      if (ScaledFormat<Format> && offsets) advance(sizeof(SpanHeader::offsets));
      for (const int end = ScaledFormat<Format> ? std::max(left - pass.layout.span_groups, 0) : 0; left > end;
           --left, inputs += pass.stride) {
        for (int part = 0; part < Format::kUnitsPerGroup; ++part) {
          const size_t place = advance(sizeof(Unit));
          HWY_UNROLL(2)
          for (int i = 0; i < kPanels; ++i) {
            const Unit& unit = *reinterpret_cast<const Unit*>(panels[i] + place);
            if constexpr (ScaledFormat<Format>) {
              Format::add(unit, reinterpret_cast<const SpanHeader*>(panels[i] + header), offsets, column,
                          inputs, sums[i]);
            } else {
              Format::add(unit, part, column, inputs, sums[i]);
            }
          }
        }
      }
    }
    HWY_UNROLL(2)
    for (int i = 0; i < kPanels; ++i) out[i].close(column, sums[i]);
  }
}

// A task takes a block of tiles and an output panel. For one row it takes two, far apart so that each
// continues a stream of the task before. A small matrix is cut into more blocks, to occupy every thread.
void cut_into_tasks(ProductPlan& plan, int enough_tasks) {
  const int rows = plan.op->output.count;
  const MatrixShape& shape = plan.op->weights.shape;
  const int panels = ceil_div(plan.op->panels.empty() ? shape.outputs : plan.op->output.width, kPanelWidth);
  plan.spacing = rows == 1 && !shape.gated && panels >= 2 * enough_tasks ? ceil_div(panels, 2) : panels;
  plan.blocks = std::clamp(ceil_div(enough_tasks, plan.spacing), ceil_div(rows, kBlockRows), plan.tiles);
}

template <class Format>
class Product {
 public:
  using InputGroup = Format::InputGroup;

  Product(const ProductPlan& plan, std::byte* all_inputs)
      : plan_(plan),
        op_(*plan.op),
        layout_(op_.weights.shape),
        inputs_(reinterpret_cast<InputGroup*>(all_inputs + plan.first_input)) {}

  void prepare(int tile, Workspace& workspace) const {
    const int padded = layout_.groups * kGroupSize;
    const int32_t* order = input_order(op_.weights);
    auto* values = workspace.get<float>(2 * padded);
    std::fill(values + op_.input.width, values + padded, 0.0F);
    const int rows = rows_in(tile);
    for (int i = 0, row = first_row(tile); i < rows; ++i, ++row) {
      normalize(op_.input.row(op_.input_rows != nullptr ? op_.input_rows[row] : row), op_.norm,
                op_.input.width, values);
      if (op_.input_gates.data != nullptr)
        scale(values, 1 / (1 + std::exp(-*op_.input_gates.row(row))), padded, values);
      if (order != nullptr) {
        std::copy_n(values, op_.input.width, values + padded);
        for (int k = 0; k < op_.input.width; ++k) values[k] = values[padded + order[k]];
      }
      InputGroup* groups = inputs_of(tile) + i;
      for (int group = 0; group < layout_.groups; ++group)
        Format::store_group(values + group * kGroupSize, groups[group * rows]);
    }
  }

  void multiply(int first_task, int end_task) const {
    if (op_.output.count == 1) return multiply_row(first_task, end_task);
    for (int task = first_task; task < end_task; ++task) {
      const int block = task / plan_.spacing;
      multiply_tiles(task % plan_.spacing, block * plan_.tiles / plan_.blocks,
                     (block + 1) * plan_.tiles / plan_.blocks);
    }
  }

  // Adds the second matrix's part to the panels that hold a row's largest outputs.
  void refine(int row) const {
    const int tile = ((row + 1) * plan_.tiles - 1) / op_.output.count;
    const int row_in_tile = row - first_row(tile);
    float* outputs = op_.output.row(row);
    std::array<TokenLogprob, kRefinedTokens> storage;
    const std::span largest(storage.data(), std::min<size_t>(storage.size(), op_.output.width));
    find_largest(std::span(outputs, op_.output.width), largest);
    std::ranges::sort(largest, {}, &TokenLogprob::token);
    for (int last_index = -1; const TokenLogprob& entry : largest) {
      const int index = entry.token / kPanelWidth;
      if (index == std::exchange(last_index, index)) continue;
      const std::byte* second = panel(index) + layout_.panels * layout_.panel_bytes;
      const PanelSums out{outputs + index * kPanelWidth, 0, 1};
      multiply_tile<1, 1, Format>(&second, &out, {inputs_of(tile) + row_in_tile, rows_in(tile), layout_});
    }
  }

 private:
  // Tiles are as equal as can be, since a short one would waste its pass.
  int first_row(int tile) const { return tile * op_.output.count / plan_.tiles; }
  int rows_in(int tile) const { return first_row(tile + 1) - first_row(tile); }
  InputGroup* inputs_of(int tile) const {
    return inputs_ + static_cast<size_t>(first_row(tile)) * layout_.groups;
  }
  int panel_count() const {
    return op_.panels.empty() ? layout_.panels : static_cast<int>(op_.panels.size());
  }
  const std::byte* panel(int index) const {
    return op_.weights.data +
           (index < std::ssize(op_.panels) ? op_.panels[index] : index) * layout_.panel_bytes;
  }

  // The memory bus idles between two panels, so this loop does nothing that it need not.
  void multiply_row(int first_index, int end_index) const {
    HWY_ALIGN_MAX float sums[2][kPanelWidth];
    const PanelSums out[] = {{sums[0], 0}, {sums[1], 0}};
    const Pass<Format> pass{inputs_, 1, layout_};
    const bool gated = op_.weights.shape.gated;
    for (int index = first_index; index < end_index; ++index) {
      const int second = index + plan_.spacing;
      const std::byte* panels[] = {panel(index), panel(second)};
      (second < panel_count() ? multiply_tile<1, 2, Format> : multiply_tile<1, 1, Format>)(panels, out, pass);
      write(sums[0], sums[1], op_.output.data, index * kPanelWidth);
      if (second < panel_count() && !gated) write(sums[1], sums[1], op_.output.data, second * kPanelWidth);
    }
  }

  void multiply_tiles(int index, int first_tile, int end_tile) const {
    const std::byte* panels[] = {panel(index), panel(index + layout_.output_panels)};
    HWY_ALIGN_MAX float sums[2][Format::kRows][kPanelWidth];
    const PanelSums out[] = {{sums[0][0], kPanelWidth}, {sums[1][0], kPanelWidth}};
    for (int tile = first_tile; tile < end_tile; ++tile) {
      const Rows outputs = op_.output.slice(first_row(tile), rows_in(tile));
      const Pass<Format> pass{inputs_of(tile), outputs.count, layout_, tile - first_tile,
                              end_tile - first_tile};
      for (int row = 0; row < outputs.count; ++row)
        prefetch(outputs.row(row) + index * kPanelWidth, kPanelWidth);
      with_constant<Format::kRows>(outputs.count, [&]<int kRows>() KRAIT_INLINE_LAMBDA {
        for (int i = 0; i < (op_.weights.shape.gated ? 2 : 1); ++i)
          multiply_tile<kRows, 1>(panels + i, out + i, pass);
      });
      for (int row = 0; row < outputs.count; ++row)
        write(sums[0][row], sums[1][row], outputs.row(row), index * kPanelWidth);
    }
  }

  // Finishes one panel of one output row. `values` are read only if the product is gated.
  HWY_INLINE void write(const float* sums, const float* values, float* out, int first_column) const {
    const auto biased = [&](const float* sum, int weight_row) KRAIT_INLINE_LAMBDA {
      const Floats value = op_.bias != nullptr ? hn::Add(load(sum), load(op_.bias + weight_row)) : load(sum);
      return op_.scales != nullptr ? hn::Mul(value, load(op_.scales + weight_row)) : value;
    };
    for (int i = 0; i < kPanelWidth; i += kLanes) {
      const int column = first_column + i;
      Floats result = biased(sums + i, column);
      if (op_.weights.shape.gated)
        result = hn::Mul(silu(result), biased(values + i, op_.output.width + column));
      if (op_.gated_by_output) result = hn::Mul(silu(load(out + column)), result);
      if (op_.squared_relu) result = hn::IfThenZeroElse(hn::Lt(result, splat(0)), hn::Mul(result, result));
      store(op_.accumulate ? hn::Add(result, load(out + column)) : result, out + column);
    }
  }

  const ProductPlan& plan_;
  const LinearOp& op_;
  PanelLayout layout_;
  InputGroup* inputs_;  // [tile][group][row]
};

// Shares out all the products' tiles or tasks, as body(product, first, end, thread) with its own numbering.
template <class Body>
void share_out(Context& context, int ProductPlan::* start, std::byte* inputs, const Body& body) {
  const std::span<const ProductPlan> plans = context.product_plans;
  context.pool.run_ranges(plans.back().*start, [&](int first, int end, int thread) HWY_ATTR {
    for (auto plan = std::ranges::upper_bound(plans, first, {}, start) - 1; first < end; ++plan) {
      const int last = std::min(end, plan[1].*start);
      with_format(plan->op->weights.shape.format, [&]<class Format>() HWY_ATTR {
        body(Product<Format>(*plan, inputs), first - (*plan).*start, last - (*plan).*start, thread);
      });
      first = last;
    }
  });
}

void run_linears(Context& context, std::span<const LinearOp> ops) {
  std::vector<ProductPlan>& plans = context.product_plans;
  plans.clear();
  ProductPlan next;
  for (const LinearOp& op : ops) {
    if (!op.weights.pieces.empty()) continue;
    size_t input_bytes = static_cast<size_t>(op.output.count) * ceil_div(op.input.width, kGroupSize);
    with_format(op.weights.shape.format, [&]<class Format>() HWY_ATTR {
      next.tiles = ceil_div(op.output.count, Format::kRows);
      input_bytes *= sizeof(typename Format::InputGroup);
    });
    next.op = &op;
    cut_into_tasks(next, ceil_div(4 * context.pool.size(), static_cast<int>(ops.size())));
    plans.push_back(next);
    next.first_tile += next.tiles;
    next.first_task += next.blocks * next.spacing;
    next.first_input += round_up(input_bytes, kCacheLine);
  }
  plans.push_back(next);  // marks the ends
  auto* inputs = context.shared.get<std::byte>(next.first_input);

  share_out(context, &ProductPlan::first_tile, inputs,
            [&](const auto& product, int first, int end, int thread) HWY_ATTR {
              for (int tile = first; tile < end; ++tile) product.prepare(tile, context.own[thread]);
            });
  share_out(context, &ProductPlan::first_task, inputs,
            [&](const auto& product, int first, int end, int /*thread*/)
                HWY_ATTR { product.multiply(first, end); });
  for (const ProductPlan& plan : std::span(plans).first(plans.size() - 1)) {
    if (plan.op->weights.shape.format != WeightFormat::kInt4Refined) continue;
    const Product<QuantizedFormat<Int4Block>> product(plan, inputs);
    context.pool.run(plan.op->output.count, [&](int row, int /*thread*/) HWY_ATTR { product.refine(row); });
  }
  for (const LinearOp& op : ops) {
    for (size_t i = 0; i < op.weights.pieces.size(); ++i) run_linears(context, std::array{piece_of(op, i)});
  }
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_linears);
void linears(Context& context, std::span<const LinearOp> ops) {
  HWY_DYNAMIC_DISPATCH(run_linears)(context, ops);
}

}  // namespace krait::cpu
#endif
