#include "backend/cuda/linear/product.h"

#include <algorithm>

namespace krait::cuda {
namespace {

// kBF16 is the format of routers and decay gates, whose small errors grow. In other types, those cannot be
// told from the rest except by their few outputs.
bool needs_float_input(const MatrixShape& shape) {
  constexpr int kMostGateOutputs = 1024;
  if (shape.format == WeightFormat::kBF16 || shape.format == WeightFormat::kScaledInt4) return true;
  return (shape.format == WeightFormat::kF32 || shape.format == WeightFormat::kF16) && !shape.gated &&
         shape.outputs <= kMostGateOutputs;
}

bool have_one_form(const Matrix& a, const Matrix& b) {
  if (!a.pieces.empty() || !b.pieces.empty()) return std::ranges::equal(a.pieces, b.pieces, have_one_form);
  return a.shape.format == b.shape.format && layout_of(a.shape) == layout_of(b.shape);
}

std::span<const Matrix> pieces_or_whole(const Matrix& matrix) {
  return matrix.pieces.empty() ? std::span(&matrix, 1) : matrix.pieces;
}

std::vector<MatrixKind> sort_into_kinds(Context& context, std::span<const Matrix* const> matrices) {
  std::vector<MatrixKind> kinds;
  for (size_t example = 0; example < matrices.size(); ++example) {
    const auto is_alike = [&](const Matrix* other) { return have_one_form(*other, *matrices[example]); };
    if (std::ranges::any_of(matrices.first(example), is_alike)) continue;
    std::vector<const std::byte*> addresses;
    for (size_t piece = 0; piece < pieces_or_whole(*matrices[example]).size(); ++piece) {
      for (const Matrix* matrix : matrices)
        addresses.push_back(is_alike(matrix) ? pieces_or_whole(*matrix)[piece].data : nullptr);
    }
    const size_t bytes = std::span(addresses).size_bytes();
    std::byte* table = context.allocate(bytes);
    driver::upload(static_cast<const void*>(addresses.data()), table, bytes);
    kinds.push_back({example, reinterpret_cast<const std::byte* const*>(table)});
  }
  return kinds;
}

}  // namespace

Product product_of(Context& context, const LinearOp& op) {
  return {.layout = layout_of(op.weights.shape),
          .weights = op.weights.data,
          .input = {.rows = op.input,
                    .chosen_rows = op.input_rows,
                    .norm = op.norm,
                    .gates = op.input_gates,
                    .planes = needs_float_input(op.weights.shape) ? 2 : 1},
          .output = {
              .rows = op.output,
              .panels = op.panels.empty() ? nullptr : context.queue.stage(op.panels, Queue::Lifetime::kFlush),
              .bias = op.bias,
              .scales = op.scales,
              .gated = op.weights.shape.gated,
              .squared_relu = op.squared_relu,
              .accumulate = op.accumulate,
              .gated_by_output = op.gated_by_output}};
}

std::vector<Product> grouped_products(Context& context, LinearOp op,
                                      std::span<const Matrix* const> matrices) {
  std::vector<MatrixKind>& kinds =
      context.matrix_kinds[{pieces_or_whole(*matrices[0])[0].data, matrices.size()}];
  if (kinds.empty()) kinds = sort_into_kinds(context, matrices);
  std::vector<Product> products;
  for (const auto& [example, addresses] : kinds) {
    op.weights = *matrices[example];
    for (size_t piece = 0; piece < pieces_or_whole(op.weights).size(); ++piece) {
      products.push_back(product_of(context, op.weights.pieces.empty() ? op : piece_of(op, piece)));
      products.back().grouping = {.matrices = addresses + piece * matrices.size(),
                                  .matrix_count = static_cast<int>(matrices.size())};
    }
  }
  return products;
}

bool can_round(const Context& context, const Product& product) {
  if (context.exact || streamed_rows(context, product) == 0) return false;
  // refine() adds to finished outputs.
  const ProductOutput& output = product.output;
  return product.layout.second_at == 0 || !(output.gated || output.squared_relu || output.gated_by_output ||
                                            product.grouping.matrices != nullptr);
}

}  // namespace krait::cuda
