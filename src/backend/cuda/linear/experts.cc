#include <algorithm>

#include "backend/cuda/linear/routing.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {

void experts(Context& context, const ExpertsOp& op) {
  if (op.input.count == 0) return;
  const bool gated = op.up[0]->shape.gated;
  std::vector<Product> products = grouped_products(
      context, {.input = op.input, .norm = op.norm, .squared_relu = !gated, .output = op.hidden}, op.up);
  for (Product& up : products) up.input.repeats = op.routing.chosen;
  std::ranges::copy(grouped_products(context, {.input = op.hidden, .output = op.results}, op.down),
                    std::back_inserter(products));

  int group_rows = op.input.count;
  for (const Product& product : products)
    group_rows =
        std::min(group_rows, can_round(context, product) ? streamed_rows(context, product) : kExactRows);
  const Routes routes = route(context, op, group_rows);
  for (Product& product : products) {
    Grouping& grouping = product.grouping;
    grouping.groups = routes.groups;
    grouping.members = routes.members;
    grouping.group_count = routes.group_count;
    grouping.group_rows = group_rows;
    grouping.early = &product != products.data();
    can_round(context, product) ? streamed_products(context, {&product, 1}) : exact_product(context, product);
  }
  mix_results(context, op, routes, false);
}

}  // namespace krait::cuda
