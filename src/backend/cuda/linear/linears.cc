// Chooses the kernels for products.
#include <algorithm>
#include <map>
#include <tuple>

#include "backend/cuda/linear/head_products.h"
#include "backend/cuda/linear/rounded.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

// The streamed kernel reads the weights again for each share, which for a small matrix still costs less than
// the launch that rounds the inputs.
bool is_better_streamed(const Context& context, const Product& product) {
  constexpr size_t kMostBytesPerMultiprocessor = 160 << 10;
  const int shares = product.shares(streamed_rows(context, product));
  const int multiprocessors = context.gpu.multiprocessors;
  return shares == 1 || (shares <= multiprocessors / 4 && shares * product.layout.code_bytes() <=
                                                              kMostBytesPerMultiprocessor * multiprocessors);
}

// A product of many rows, and the form in which it wants its inputs.
struct RoundedProduct {
  Product product;
  bool library;
  RoundedRows form;
  DType type = DType::kBF16;
  const int32_t* order = nullptr;

  RoundedProduct(const Product& given, bool may_use_library)
      : product(given),
        library(may_use_library && library_suits(given)),
        form(rounded_form(library ? Layout{.code = Code::kBF16, .inputs = given.layout.inputs} : given.layout,
                          given.output.rows.count)) {
    if (library && given.layout.code == Code::kF16) type = DType::kF16;
    if (given.layout.order_at != 0)
      order = reinterpret_cast<const int32_t*>(given.weights + given.layout.order_at);
  }

  bool shares_inputs_with(const RoundedProduct& other) const {
    const auto key = [](const RoundedProduct& one) {
      const ProductInput& input = one.product.input;
      return std::tuple(input.rows.data, input.rows.width, input.rows.stride(), input.chosen_rows,
                        input.norm.weight, input.norm.epsilon, input.gates.data, one.form.count,
                        one.form.lane_pairs, one.type, one.order);
    };
    return key(*this) == key(other);
  }
};

void run_with_shared_inputs(Context& context, std::span<const RoundedProduct> products) {
  const RoundedProduct& first = products[0];
  ProductInput input = first.product.input;
  for (const RoundedProduct& one : products) input.planes = std::max(input.planes, one.product.input.planes);
  const RoundedRows rounded = round_inputs(context, input, first.order, first.form, first.type);
  std::map<Code, std::vector<TiledProduct>> tiled;
  for (const RoundedProduct& one : products) {
    if (one.library) {
      library_product(context, one.product, rounded);
    } else {
      tiled[one.product.layout.code].push_back({one.product, rounded});
    }
  }
  for (const auto& [code, alike] : tiled) tiled_products(context, alike);
}

// Of products that do not depend on each other.
void run_products(Context& context, std::span<const Product> products) {
  std::vector<Product> streamed;
  std::vector<RoundedProduct> rounded;
  for (const Product& product : products) {
    if (!can_round(context, product)) {
      exact_product(context, product);
    } else if (product.grouping.matrices != nullptr || is_better_streamed(context, product)) {
      streamed.push_back(product);
    } else {
      rounded.emplace_back(product, true);
    }
  }
  // A small product needs no launch of its own if it can go with a large one.
  std::erase_if(streamed, [&](const Product& product) {
    const RoundedProduct small(product, false);
    const bool joins = std::ranges::any_of(rounded, [&](const RoundedProduct& large) {
      return !large.library && large.product.layout.code == product.layout.code &&
             large.shares_inputs_with(small);
    });
    if (joins) rounded.push_back(small);
    return joins;
  });
  streamed_products(context, streamed);
  for (auto first = rounded.begin(); first != rounded.end();) {
    const auto end = std::stable_partition(first + 1, rounded.end(), [&](const RoundedProduct& other) {
      return first->shares_inputs_with(other);
    });
    run_with_shared_inputs(context, {first, end});
    first = end;
  }
  for (const Product& product : products) {
    if (product.layout.second_at != 0 && can_round(context, product)) refine(context, product);
  }
}

}  // namespace

std::optional<Product> as_streamed(Context& context, const LinearOp& op) {
  if (!op.weights.pieces.empty()) return std::nullopt;
  const Product product = product_of(context, op);
  if (!can_round(context, product) || product.layout.second_at != 0 || !is_better_streamed(context, product))
    return std::nullopt;
  return product;
}

void linears(Context& context, std::span<const LinearOp> ops) {
  std::vector<Product> first;
  std::vector<Product> gated;  // by what the first ones write
  for (const LinearOp& op : ops) {
    if (op.output.count == 0 || op.output.width == 0) continue;
    if (op.weights.pieces.empty()) first.push_back(product_of(context, op));
    for (size_t i = 0; i < op.weights.pieces.size(); ++i)
      (op.weights.shape.gated && i > 0 ? gated : first).push_back(product_of(context, piece_of(op, i)));
  }
  run_products(context, first);
  run_products(context, gated);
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
