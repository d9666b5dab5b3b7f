// Products that cuBLASLt does.
#include <algorithm>
#include <cstring>

#include "backend/cuda/linear/rounded.h"
#include "backend/cuda/runtime/blas.h"

namespace krait::cuda {
namespace {

constexpr size_t kMostScratchBytes = 128 << 20;

// Of the product, or if its sums go through scratch, of as many rows as that holds.
blas::Product::Shape library_shape(const Product& product, int first_row) {
  const size_t pitch =
      product.output.is_plain() ? product.output.rows.stride() : Rows::row_stride(product.weight_rows());
  const int rows = product.output.rows.count - first_row;
  return {.type = product.layout.code == Code::kF16 ? DType::kF16 : DType::kBF16,
          .rows = product.output.is_plain()
                      ? rows
                      : std::min(rows, static_cast<int>(ceil_div(kMostScratchBytes / sizeof(float), pitch))),
          .outputs = product.weight_rows(),
          .inputs = product.layout.padded_inputs,
          .output_pitch = static_cast<int>(pitch)};
}

}  // namespace

bool library_suits(const Product& product) {
  constexpr int kLeastRows = 33;
  constexpr int kLeastRowsToUnpack = 512;
  const Layout& layout = product.layout;
  const int rows = product.output.rows.count;
  if (rows < kLeastRows || product.input.planes > 1 || product.output.panels != nullptr ||
      layout.second_at != 0)
    return false;
  if (layout.code == Code::kF32) return false;
  if (bits_of(layout.code) < 16 &&
      (rows < kLeastRowsToUnpack ||
       sizeof(uint16_t) * layout.rows * layout.padded_inputs > kMostScratchBytes))
    return false;
  for (int first = 0; first < rows; first += library_shape(product, first).rows) {
    if (!blas::can_multiply(library_shape(product, first))) return false;
  }
  return true;
}

void library_product(Context& context, const Product& product, const RoundedRows& input) {
  const auto issue = [](const LaunchShape& /*shape*/, const void* arguments) {
    blas::Product call{};
    std::memcpy(&call, arguments, sizeof call);
    blas::multiply(call);
  };
  const std::byte* weights =
      bits_of(product.layout.code) < 16 ? unpack(context, product.layout, product.weights) : product.weights;
  auto* workspace = context.scratch<std::byte>("library's workspace", blas::kWorkspaceBytes);
  const ProductOutput& output = product.output;
  for (int first = 0; first < output.rows.count;) {
    const blas::Product::Shape shape = library_shape(product, first);
    if (product.output.is_plain()) {
      context.queue.push(
          issue, {},
          blas::Product{shape, input.data, weights, output.rows.data, output.accumulate, workspace});
    } else {
      auto* scratch =
          context.scratch<float>("partial sums", static_cast<size_t>(shape.rows) * shape.output_pitch);
      context.queue.push(issue, {},
                         blas::Product{shape, input.row(first), weights, scratch, false, workspace});
      PartialSums sums{{scratch, shape.rows, shape.outputs}, 1, output};
      sums.output.rows = output.rows.slice(first, shape.rows);
      finish_sums(context, {&sums, 1});
    }
    first += shape.rows;
  }
}

}  // namespace krait::cuda
