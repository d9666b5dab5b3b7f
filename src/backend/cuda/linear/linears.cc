// Chooses the kernels for products.
#include <utility>

#include "backend/cuda/linear/head_products.h"
#include "backend/cuda/linear/product.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

// Of products that do not depend on each other.
void run_products(Context& context, std::span<const Product> products) {
  std::vector<Product> streamed;
  for (const Product& product : products) {
    if (can_round(context, product)) {
      streamed.push_back(product);
    } else {
      exact_product(context, product);
    }
  }
  streamed_products(context, streamed);
}

Product refinement_of(Product product) {
  product.weights += std::exchange(product.layout.second_at, 0);
  product.output.bias = nullptr;
  product.output.accumulate = true;
  return product;
}

}  // namespace

void linears(Context& context, std::span<const LinearOp> ops) {
  std::vector<Product> waves[2];  // the second works on what the first wrote
  const auto add = [&](const LinearOp& op, size_t wave) {
    const Product& product = waves[wave].emplace_back(product_of(context, op));
    if (product.layout.second_at != 0 && can_round(context, product))
      waves[1].push_back(refinement_of(product));
  };
  for (const LinearOp& op : ops) {
    if (op.output.count == 0 || op.output.width == 0) continue;
    if (op.weights.pieces.empty()) add(op, 0);
    for (size_t i = 0; i < op.weights.pieces.size(); ++i)
      add(piece_of(op, i), op.weights.shape.gated ? i : 0);
  }
  for (const std::vector<Product>& wave : waves) run_products(context, wave);
}

void head_products(Context& context, Rows input, int input_step, std::span<const Matrix* const> matrices,
                   Rows output, int output_step) {
  if (matrices.empty() || output.count == 0) return;
  const MatrixShape& shape = matrices[0]->shape;
  const LinearOp op{.input = input.columns(0, shape.inputs), .output = output.columns(0, shape.outputs)};
  for (Product& product : grouped_products(context, op, matrices)) {
    product.grouping.input_step = input_step;
    product.grouping.output_step = output_step;
    run_products(context, {&product, 1});
  }
}

}  // namespace krait::cuda
