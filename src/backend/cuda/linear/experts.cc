#include <algorithm>
#include <array>

#include "backend/cuda/linear/rounded.h"
#include "backend/cuda/linear/routing.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

// Routes, and gives the groups to `products`, which will run in order right after that.
Routes route_for(Context& context, const ExpertsOp& op, int group_rows, std::span<Product> products) {
  const Routes routes = route(context, op, group_rows);
  for (Product& product : products) {
    Grouping& grouping = product.grouping;
    grouping.groups = routes.groups;
    grouping.members = routes.members;
    grouping.group_count = routes.group_count;
    grouping.group_rows = group_rows;
    grouping.early = &product != products.data();
  }
  return routes;
}

// For experts that get few rows, and for any that the tiled kernel cannot take.
void stream_experts(Context& context, const ExpertsOp& op, std::span<Product> products) {
  const LinearOp* shared = op.shared;
  int group_rows = op.input.count;
  for (const Product& product : products)
    group_rows =
        std::min(group_rows, can_round(context, product) ? streamed_rows(context, product) : kExactRows);
  const Routes routes = route_for(context, op, group_rows, products);
  // By the last launch the input has been read, so the shared expert may write there.
  const std::optional<Product> passenger =
      shared != nullptr && op.accumulate && can_round(context, products.back())
          ? as_streamed(context, *shared)
          : std::nullopt;
  for (const Product& product : products) {
    if (passenger && &product == &products.back()) {
      streamed_products(context, std::array{product, *passenger});
    } else if (can_round(context, product)) {
      streamed_products(context, {&product, 1});
    } else {
      exact_product(context, product);
    }
  }
  mix_results(context, op, routes, false);
  if (shared != nullptr && !passenger) linears(context, {shared, 1});
}

// All that passes between the kernels is bfloat16.
void tile_experts(Context& context, const ExpertsOp& op, std::span<Product> products, int mean_rows) {
  Product& up = products[0];
  const Product& down = products[1];
  const int columns = mean_rows + mean_rows / 2;  // some experts get more
  const Routes routes = route_for(
      context, op, std::min(tiled_columns(up.layout.code, columns), tiled_columns(down.layout.code, columns)),
      products);
  const RoundedRows input = round_inputs(context, {.rows = op.input, .norm = op.norm}, nullptr,
                                         rounded_form(up.layout, op.input.count));
  up.grouping.early = true;

  RoundedRows hidden = rounded_form(down.layout, op.hidden.count);
  const bool fits = hidden.row_bytes <= sizeof(float) * op.hidden.stride();
  hidden.data = fits ? reinterpret_cast<std::byte*>(op.hidden.data)
                     : context.scratch<std::byte>("experts' hidden rows", hidden.row_bytes * hidden.count);
  const RoundedRows results{.data = reinterpret_cast<std::byte*>(op.results.data),
                            .count = op.results.count,
                            .width = op.results.width,
                            .row_bytes = sizeof(float) * op.results.stride()};
  tiled_products(context, std::array{TiledProduct{up, input, hidden}});
  tiled_products(context, std::array{TiledProduct{down, hidden, results}});
  mix_results(context, op, routes, true);
  if (op.shared != nullptr) linears(context, {op.shared, 1});
}

}  // namespace

void experts(Context& context, const ExpertsOp& op) {
  constexpr int kLeastTiledRows = 6;  // of an expert, on average
  if (op.input.count == 0) return;
  const bool gated = op.up[0]->shape.gated;
  std::vector<Product> products = grouped_products(
      context, {.input = op.input, .norm = op.norm, .squared_relu = !gated, .output = op.hidden}, op.up);
  for (Product& up : products) up.input.repeats = op.routing.chosen;
  products.append_range(grouped_products(context, {.input = op.hidden, .output = op.results}, op.down));
  for (Product& product : products) product.input.planes = 1;  // narrow, but no gates

  // Rows are rounded once for all experts, which must then agree on the order of their inputs.
  const bool alike = products.size() == 2 && std::ranges::all_of(products, [&](const Product& product) {
                       return can_round(context, product) && product.layout.order_at == 0;
                     });
  const int mean_rows = op.input.count * op.routing.chosen / op.logits.width;
  if (alike && mean_rows >= kLeastTiledRows && op.input.count > streamed_rows(context, products[0]))
    return tile_experts(context, op, products, mean_rows);
  stream_experts(context, op, products);
}

}  // namespace krait::cuda
