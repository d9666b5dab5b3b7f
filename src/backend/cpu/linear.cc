#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/linear.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kRefinedTokens = 64;  // the largest outputs of a refined matrix

int output_panels(const LinearOp& op) {
  return ceil_div(op.panels.empty() ? op.weights.shape.outputs : op.output.width, kPanelWidth);
}

// A task takes a block of tiles and an output panel. For one row it takes two, far apart so that each
// continues a stream of the task before. A small matrix is cut into more blocks, to occupy every thread.
void cut_into_tasks(ProductPlan& plan, int enough_tasks) {
  const int rows = plan.op.output.count;
  const int panels = output_panels(plan.op);
  const int most = rows == 1 && !plan.op.weights.shape.gated ? kStreams : 1;
  plan.spacing = ceil_div(panels, std::clamp(panels / enough_tasks, 1, most));
  plan.tiles = ceil_div(rows, plan.kernel->tile_rows);
  plan.blocks = std::clamp(ceil_div(enough_tasks, plan.spacing),
                           ceil_div(plan.tiles, kBlockRows / plan.kernel->tile_rows), plan.tiles);
}

class Product {
 public:
  Product(const ProductPlan& plan, std::byte* all_inputs)
      : plan_(plan),
        op_(plan.op),
        kernel_(*plan.kernel),
        layout_(op_.weights.shape),
        inputs_(all_inputs + plan.first_input) {}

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
      kernel_.store_row(values, layout_.groups, inputs_of(tile) + i * kernel_.group_bytes,
                        rows * kernel_.group_bytes);
    }
  }

  void multiply(int first_task, int end_task) const {
    if (op_.output.count == 1) return multiply_row(first_task, end_task);
    std::array<InputTile, kBlockRows> tiles;
    for (int task = first_task; task < end_task;) {
      const int block = task / plan_.spacing;
      const int first = block * plan_.tiles / plan_.blocks;
      const int end = (block + 1) * plan_.tiles / plan_.blocks;
      for (int tile = first; tile < end; ++tile) tiles[tile - first] = {inputs_of(tile), rows_in(tile)};
      const Rows outputs = op_.output.slice(first_row(first), first_row(end) - first_row(first));
      for (; task < std::min(end_task, (block + 1) * plan_.spacing); ++task)
        multiply_block(task % plan_.spacing, std::span(tiles).first(end - first), outputs);
    }
  }

  // Adds the second matrix's part to the panels that hold a row's largest outputs.
  void refine(int row) const {
    const int tile = ((row + 1) * plan_.tiles - 1) / op_.output.count;
    const InputTile input{inputs_of(tile) + (row - first_row(tile)) * kernel_.group_bytes, rows_in(tile)};
    float* outputs = op_.output.row(row);
    std::array<TokenLogprob, kRefinedTokens> storage;
    const std::span largest(storage.data(), std::min<size_t>(storage.size(), op_.output.width));
    find_largest(std::span(outputs, op_.output.width), largest);
    std::ranges::sort(largest, {}, &TokenLogprob::token);
    for (int last_index = -1; const TokenLogprob& entry : largest) {
      const int index = entry.token / kPanelWidth;
      if (index == std::exchange(last_index, index)) continue;
      HWY_ALIGN_MAX float sums[kPanelWidth];
      kernel_.multiply_row(layout_, std::array{panel(index) + layout_.panels * layout_.panel_bytes}, input,
                           sums);
      for (int i = 0; i < kPanelWidth; ++i) outputs[index * kPanelWidth + i] += sums[i];
    }
  }

 private:
  // Tiles are as equal as can be, since a short one would waste its pass.
  int first_row(int tile) const { return tile * op_.output.count / plan_.tiles; }
  int rows_in(int tile) const { return first_row(tile + 1) - first_row(tile); }
  std::byte* inputs_of(int tile) const {
    return inputs_ + kernel_.group_bytes * first_row(tile) * layout_.groups;
  }
  const std::byte* panel(int index) const {
    return op_.weights.data +
           (index < std::ssize(op_.panels) ? op_.panels[index] : index) * layout_.panel_bytes;
  }

  // The memory bus idles between two panels, so this loop does nothing that it need not.
  void multiply_row(int first_index, int end_index) const {
    HWY_ALIGN_MAX float sums[kStreams + 1][kPanelWidth];
    const int end = output_panels(op_);
    const bool gated = op_.weights.shape.gated;
    for (int first = first_index; first < end_index; ++first) {
      std::array<const std::byte*, kStreams> panels;
      size_t count = 0;
      for (int index = first; index < end; index += plan_.spacing) {
        panels[count++] = panel(index);
        if (gated) panels[count++] = panel(index + layout_.output_panels);
      }
      kernel_.multiply_row(layout_, std::span(panels).first(count), {inputs_, 1}, sums[0]);
      for (int index = first, i = 0; index < end; index += plan_.spacing, i += gated ? 2 : 1)
        write(sums[i], sums[i + 1], op_.output, index * kPanelWidth);
    }
  }

  void multiply_block(int index, std::span<const InputTile> tiles, Rows outputs) const {
    HWY_ALIGN_MAX float sums[2][kBlockRows][kPanelWidth];
    for (int row = 0; row < outputs.count; ++row)
      prefetch(outputs.row(row) + index * kPanelWidth, kPanelWidth);
    kernel_.multiply_tiles(layout_, panel(index), tiles, sums[0][0]);
    if (op_.weights.shape.gated)
      kernel_.multiply_tiles(layout_, panel(index + layout_.output_panels), tiles, sums[1][0]);
    write(sums[0][0], sums[1][0], outputs, index * kPanelWidth);
  }

  // Finishes one panel of some output rows from their sums, [row][kPanelWidth]. `values` are used only if the
  // product is gated. Each step is a loop of its own, so that no loop has a branch.
  void write(float* sums, float* values, Rows outputs, int column) const {
    const unsigned count = outputs.count * kPanelWidth;
    const auto change = [&](float* all, const auto& step) KRAIT_INLINE_LAMBDA {
      for (unsigned i = 0; i < count; i += kLanes) store(step(load(all + i), i), all + i);
    };
    const auto add_bias_and_scale = [&](float* all, int weight_row) KRAIT_INLINE_LAMBDA {
      if (const float* bias = op_.bias; bias != nullptr)
        change(all, [&](Floats sum, unsigned i) KRAIT_INLINE_LAMBDA {
          return hn::Add(sum, load(bias + weight_row + i % kPanelWidth));
        });
      if (const float* scales = op_.scales; scales != nullptr)
        change(all, [&](Floats sum, unsigned i) KRAIT_INLINE_LAMBDA {
          return hn::Mul(sum, load(scales + weight_row + i % kPanelWidth));
        });
    };
    const size_t stride = outputs.stride();
    const auto out = [&](unsigned i) KRAIT_INLINE_LAMBDA {
      return outputs.data + i / kPanelWidth * stride + column + i % kPanelWidth;
    };

    add_bias_and_scale(sums, column);
    if (op_.weights.shape.gated) {
      add_bias_and_scale(values, outputs.width + column);
      change(sums, [&](Floats gate, unsigned i)
                       KRAIT_INLINE_LAMBDA { return hn::Mul(silu(gate), load(values + i)); });
    }
    if (op_.gated_by_output)
      change(sums,
             [&](Floats sum, unsigned i) KRAIT_INLINE_LAMBDA { return hn::Mul(silu(load(out(i))), sum); });
    if (op_.squared_relu)
      change(sums, [](Floats sum, unsigned /*i*/) KRAIT_INLINE_LAMBDA {
        return hn::IfThenZeroElse(hn::Lt(sum, splat(0)), hn::Mul(sum, sum));
      });
    if (op_.accumulate)
      change(sums, [&](Floats sum, unsigned i) KRAIT_INLINE_LAMBDA { return hn::Add(sum, load(out(i))); });
    for (unsigned i = 0; i < count; i += kLanes) store(load(sums + i), out(i));
  }

  const ProductPlan& plan_;
  const LinearOp& op_;
  const ProductKernel& kernel_;
  PanelLayout layout_;
  std::byte* inputs_;  // [tile][group][row]
};

// Shares out all the products' tiles or tasks, as body(product, first, end, thread) with its own numbering.
template <class Body>
void share_out(Context& context, int ProductPlan::* start, std::byte* inputs, const Body& body) {
  const std::span<const ProductPlan> plans = context.product_plans;
  context.pool.run_ranges(plans.back().*start, [&](int first, int end, int thread) HWY_ATTR {
    for (auto plan = std::ranges::upper_bound(plans, first, {}, start) - 1; first < end; ++plan) {
      const int last = std::min(end, plan[1].*start);
      body(Product(*plan, inputs), first - (*plan).*start, last - (*plan).*start, thread);
      first = last;
    }
  });
}

// Runs the products that the plans have, and fills in the rest of the plans.
void run_planned(Context& context) {
  std::vector<ProductPlan>& plans = context.product_plans;
  if (plans.empty()) return;
  const int enough_tasks = ceil_div(4 * context.pool.size(), static_cast<int>(plans.size()));
  plans.emplace_back();  // marks the ends
  for (size_t i = 0; i + 1 < plans.size(); ++i) {
    ProductPlan& plan = plans[i];
    const MatrixShape& shape = plan.op.weights.shape;
    plan.kernel = integer_kernel(shape);
    if (plan.kernel == nullptr) plan.kernel = float_kernel(shape.format);
    cut_into_tasks(plan, enough_tasks);
    const size_t input_bytes =
        plan.kernel->group_bytes * plan.op.output.count * ceil_div(plan.op.input.width, kGroupSize);
    plans[i + 1].first_tile = plan.first_tile + plan.tiles;
    plans[i + 1].first_task = plan.first_task + plan.blocks * plan.spacing;
    plans[i + 1].first_input = plan.first_input + round_up(input_bytes, kCacheLine);
  }
  auto* inputs = context.shared.get<std::byte>(plans.back().first_input);

  share_out(context, &ProductPlan::first_tile, inputs,
            [&](const Product& product, int first, int end, int thread) HWY_ATTR {
              for (int tile = first; tile < end; ++tile) product.prepare(tile, context.own[thread]);
            });
  share_out(context, &ProductPlan::first_task, inputs,
            [&](const Product& product, int first, int end, int /*thread*/)
                HWY_ATTR { product.multiply(first, end); });
  for (const ProductPlan& plan : plans) {
    if (plan.op.weights.shape.format != WeightFormat::kInt4Refined) continue;
    const Product product(plan, inputs);
    context.pool.run(plan.op.output.count, [&](int row, int /*thread*/) HWY_ATTR { product.refine(row); });
  }
}

// Pieces run side by side, except that a gated matrix's values wait for its gates.
void run_linears(Context& context, std::span<const LinearOp> ops) {
  for (const bool waits : {false, true}) {
    context.product_plans.clear();
    for (const LinearOp& op : ops) {
      if (op.weights.pieces.empty() && !waits) context.product_plans.push_back({op});
      for (size_t i = 0; i < op.weights.pieces.size(); ++i) {
        if ((op.weights.shape.gated && i > 0) == waits) context.product_plans.push_back({piece_of(op, i)});
      }
    }
    run_planned(context);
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
