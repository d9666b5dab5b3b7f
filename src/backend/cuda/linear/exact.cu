// The kernels that see weights in float32.
#include "backend/cuda/linear/product_parts.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

// A block takes a share and a panel. A warp has four of the panel's rows, and also stages one input row.
struct ExactProduct {
  static constexpr int kThreads = kExactRows * kWarpSize;
  static constexpr int kStageInputs = 1024;
  static constexpr int kWarpInputs = 8 * kWarpSize;
  struct Shared {
    Float4 inputs[kExactRows][2][kStageInputs / 8];  // the halves of each Eight apart, for the banks
    float factors[kExactRows];
  };
  Product product;

  KRAIT_DEVICE void run() const {
    const int panels = ceil_div(product.weight_rows(), kPanelWidth);
    const Share share = share_of(product, block_index().x / panels, kExactRows);
    if (share.count == 0) return;
    Shared& shared = *shared_memory<Shared>();
    const int first_row = block_index().x % panels * kPanelWidth + 4 * warp_index();
    Float4 sums[kExactRows] = {};
    float squares = 0;
    for (int first = 0; first < product.layout.inputs; first += kStageInputs) {
      const int count = std::min(product.layout.inputs - first, int{kStageInputs});
      sync_block();
      if (warp_index() < share.count) squares = stage(share, first, count, squares);
      sync_block();
      for (int at = 8 * lane_index(); at < count; at += kWarpInputs)
        multiply(share, packed_row(product.output, first_row), first, at, sums);
    }
    squares = warp_sum(squares);
    if (lane_index() == 0 && warp_index() < share.count)
      shared.factors[warp_index()] = row_factor(product.input, share.row(warp_index()), squares);
    sync_block();

    Float4 own{};  // lane r finishes row r
#pragma unroll
    for (int row = 0; row < kExactRows; ++row) {
      if (row >= share.count) continue;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float total = warp_sum(sums[row][i]) * shared.factors[row];
        if (lane_index() == row) own[i] = total;
      }
    }
    if (lane_index() >= share.count) return;
    finish_outputs(product.output, product.output.rows.row(share.row(lane_index())) + share.output_column,
                   first_row, own);
  }

  KRAIT_DEVICE float stage(const Share& share, int first, int count, float squares) const {
    const float* row = input_row(product.input, share.row(warp_index())) + share.input_column;
    const int32_t* order = input_order(product.layout, share.weights);
#pragma unroll 1
    for (int at = 8 * lane_index(); at < count; at += kWarpInputs) {
      Eight values = eight_inputs(row, product.layout.inputs, order, first + at);
      const Eight norm = eight_norm_weights(product.input.norm, product.layout.inputs, order, first + at);
      squares = add_squares(values, squares);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] *= norm[i];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        shared_memory<Shared>()->inputs[warp_index()][half][at / 8] = values.halves[half];
    }
    return squares;
  }

  KRAIT_DEVICE void multiply(const Share& share, int first_row, int first, int at,
                             Float4 (&sums)[kExactRows]) const {
    Eight weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] = eight_weights(product.layout, share.weights, first_row + i, first + at);
#pragma unroll
    for (int row = 0; row < kExactRows; ++row) {
      if (row >= share.count) continue;
      const auto& staged = shared_memory<Shared>()->inputs[row];
      const Eight inputs{{staged[0][at / 8], staged[1][at / 8]}};
#pragma unroll
      for (int i = 0; i < 32; ++i)
        sums[row][i % 4] = fmaf(weights[i % 4][i / 4], inputs[i / 4], sums[row][i % 4]);
    }
  }
};

// A block for each token. One whose row is in another piece of the table does nothing.
struct Embed {
  static constexpr int kThreads = 256;
  const TokenId* tokens;
  Layout layout;
  const std::byte* table;
  int first_token;
  int token_count;
  int row_step;  // 2 for a gated matrix
  float scale;
  Rows output;

  KRAIT_DEVICE void run() const {
    const int token = tokens[block_index().x] - first_token;
    if (token < 0 || token >= token_count) return;
    const int32_t* order = input_order(layout, table);
    float* row = output.row(block_index().x);
    for (int first = 8 * thread_index(); first < layout.inputs; first += 8 * kThreads) {
      const Eight weights = eight_weights(layout, table, token * row_step, first);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (first + i < layout.inputs)
          row[order != nullptr ? order[first + i] : first + i] = scale * weights[i];
      }
    }
  }
};

}  // namespace

void exact_product(Context& context, const Product& product) {
  launch(context, ExactProduct{product},
         {product.shares(kExactRows) * ceil_div(product.weight_rows(), kPanelWidth)},
         sizeof(ExactProduct::Shared));
}

void embed(Context& context, const Matrix& table, float scale, Rows output) {
  int first = 0;
  for (const Matrix& piece : table.pieces.empty() ? std::span(&table, 1) : table.pieces) {
    const MatrixShape& shape = piece.shape;
    launch(context,
           Embed{context.step.tokens, layout_of(shape), piece.data, first, shape.outputs, shape.gated ? 2 : 1,
                 scale, output},
           {output.count});
    first += shape.outputs;
  }
}

}  // namespace krait::cuda
