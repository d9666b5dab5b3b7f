#pragma once

#include <bit>
#include <optional>
#include <span>

#include "backend/cuda/context.h"
#include "backend/cuda/linear/layout.h"

// What every kernel of a product is given.
namespace krait::cuda {

struct ProductInput {
  Rows rows;
  const int32_t* chosen_rows = nullptr;  // LinearOp::input_rows
  int repeats = 1;                       // consecutive output rows that have the same input row
  RmsNorm norm;
  Rows gates;
  // 2 if tensor cores also get what rounding to bfloat16 left of the input, which makes it 16 bits.
  int planes = 1;
};

struct ProductOutput {
  Rows rows;
  const int32_t* panels = nullptr;
  const float* bias = nullptr;
  const float* scales = nullptr;
  bool gated = false;
  bool squared_relu = false;
  bool accumulate = false;
  bool gated_by_output = false;

  // Whether the sums are the outputs as they are, in rows that are aligned to 16 bytes.
  constexpr bool is_plain() const {
    return !gated && !squared_relu && !gated_by_output && bias == nullptr && scales == nullptr &&
           std::bit_cast<uintptr_t>(rows.data) % 16 == 0 && rows.stride() % 4 == 0;
  }
};

// Rows that chose the same expert.
struct alignas(16) RowGroup {
  int matrix = 0;
  int first = 0;  // in Grouping::members
  int count = 0;  // or 0 after the last group
};

// Many matrices of one layout in the place of one. Either each group of rows has its own, or each matrix
// takes all rows, in columns of its own.
struct Grouping {
  const std::byte* const* matrices = nullptr;  // a null one is left to another launch
  int matrix_count = 1;
  const RowGroup* groups = nullptr;
  const int32_t* members = nullptr;  // output rows
  int group_count = 0;
  int group_rows = 0;  // at most
  bool early = false;  // the groups are older than the kernel before this one
  int input_step = 0;
  int output_step = 0;
};

struct Product {
  Layout layout;
  const std::byte* weights = nullptr;
  ProductInput input;
  ProductOutput output;
  Grouping grouping;

  // Packed rows, or with panels their places in the list.
  constexpr int weight_rows() const { return output.rows.width * (output.gated ? 2 : 1); }
  // A share is a matrix and up to `rows` rows.
  constexpr int shares(int rows) const {
    return grouping.groups != nullptr ? grouping.group_count
                                      : grouping.matrix_count * ceil_div(output.rows.count, rows);
  }
};

// Of an operation whose weights have no pieces.
Product product_of(Context& context, const LinearOp& op);

// The products that do `op` with each of `matrices` as its weights, in order: one, unless they differ in
// shape or have pieces. Only the matrices of their groupings are set.
std::vector<Product> grouped_products(Context& context, LinearOp op, std::span<const Matrix* const> matrices);

// Whether tensor cores may do the product. They leave out the second matrix of a refined one.
bool can_round(const Context& context, const Product& product);

// In float32, with sums whose order depends on the layout alone. It takes any product.
inline constexpr int kExactRows = 8;
void exact_product(Context& context, const Product& product);

// For few rows. A block rounds its rows' inputs itself, and then streams weights through tensor cores.
// The rows that one block can take, or 0 if not even one fits.
int streamed_rows(const Context& context, const Product& product);
void streamed_products(Context& context, std::span<const Product> products);

// Completes a product with a refined matrix that tensor cores did.
void refine(Context& context, Product product);

// The product of `op`, if linears() would give all of that to streamed_products().
std::optional<Product> as_streamed(Context& context, const LinearOp& op);

}  // namespace krait::cuda
