#pragma once

#include "backend/cuda/linear/product.h"

// Products of many rows, whose inputs are rounded once for all blocks.
namespace krait::cuda {

// Inputs in 16 bits, in the order in which a kernel sums them: each step is transposed from [4][lane_pairs]
// pairs of inputs to [lane_pairs][4]. So with one pair for each lane, they are in their own order.
struct RoundedRows {
  std::byte* data = nullptr;  // [planes][count][width]
  int count = 0;
  int width = 0;  // whole steps, with zeros past the last input
  int lane_pairs = 1;
  size_t row_bytes = 0;

  constexpr std::byte* row(int index) const { return data + index * row_bytes; }
  constexpr int place_of(int pair) const {
    const int step_pairs = 4 * lane_pairs;  // a power of two
    const int inner = pair & (step_pairs - 1);
    return pair - inner + (inner & (lane_pairs - 1)) * 4 + inner / lane_pairs;
  }
};

// For tiled_products(), without memory yet.
constexpr RoundedRows rounded_form(const Layout& layout, int rows) {
  const int width = round_up(layout.inputs, step_inputs(layout.code));
  return {.count = rows,
          .width = width,
          .lane_pairs = layout.code == Code::kBF16 ? 1 : codes_per_lane(layout.code) / 2,
          .row_bytes = sizeof(uint16_t) * width};
}

// Applies all of `input` to `form.count` rows, which last until the next call. `order` may be null.
RoundedRows round_inputs(Context& context, const ProductInput& input, const int32_t* order, RoundedRows form,
                         DType type = DType::kBF16);

// The matrix in bfloat16, [rows][padded_inputs], until the next call.
const std::byte* unpack(Context& context, const Layout& layout, const std::byte* matrix);

// Sums that still have to be added up and go through a product's output.
struct PartialSums {
  Rows parts;  // [count][the output's rows]
  int count = 0;
  ProductOutput output;
};
void finish_sums(Context& context, std::span<const PartialSums> sums);

struct TiledProduct {
  Product product;  // of its input, only the planes and the repeats count
  RoundedRows input;
  RoundedRows rounded_output;  // if it has data, the outputs go here
};

// The most columns, one for each plane of each row, that a block takes when a matrix has `columns` of them.
int tiled_columns(Code code, int columns);
// All have the same code. A block takes a share and 128 rows of weights through shared memory.
void tiled_products(Context& context, std::span<const TiledProduct> products);

// Whether cuBLASLt is there, and quicker. It takes inputs in their own order, and float16 for such weights.
bool library_suits(const Product& product);
void library_product(Context& context, const Product& product, const RoundedRows& input);

}  // namespace krait::cuda
