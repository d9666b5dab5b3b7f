#pragma once

#include <span>
#include <vector>

#include "backend/cpu/memory.h"
#include "backend/cpu/product_kernel.h"
#include "backend/cpu/thread_pool.h"
#include "ops/device.h"

namespace krait::cpu {

// Consecutive rows of one sequence.
struct RowRun {
  const SequenceStep* sequence = nullptr;
  int first_row = 0;
  int first_position = 0;
  int count = 0;
};

struct AttentionTask {
  int unit = 0;            // a block of tokens and a group of heads
  int segment = -1;        // of its context; -1 for all of it
  size_t partial_row = 0;  // where one segment's result goes
};

// How one product of several is cut into tasks.
struct ProductPlan {
  LinearOp op;
  const ProductKernel* kernel = nullptr;
  int tiles = 0;       // of input rows
  int blocks = 0;      // of tiles
  int spacing = 0;     // tasks in a block, and the distance between a task's panels
  int first_tile = 0;  // counted over all the products
  int first_task = 0;
  size_t first_input = 0;  // in bytes
};

// What the kernels share.
struct Context {
  explicit Context(int threads) : pool(threads), own(threads) {}

  ThreadPool pool;
  std::vector<Workspace> own;  // one for each thread
  Workspace shared;
  Step step;
  std::vector<RowRun> sequences;  // the step's, whole
  std::vector<RowRun> blocks;     // the same, cut into the pieces that attention shares out
  std::vector<AttentionTask> attention_tasks;
  std::vector<LinearOp> head_products;
  Workspace latents;  // lasts while latent attention runs other kernels
  std::vector<ProductPlan> product_plans;
  std::vector<LinearOp> expert_products;
  Workspace routes;
};

// Each kernel runs the best version that the processor supports. Device says what they do.
Matrix pack(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
            std::byte* memory);
Matrix pack_scaled(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
                   std::byte* memory);
Matrix pack_blocks(Context& context, const MatrixShape& shape, std::span<const RowSource> sources,
                   std::byte* memory);
// Adds one row of a panel of such blocks to `out`, which has whole groups.
void add_packed_row(const BlockType& type, const std::byte* panel, int row, std::span<float> out);
void embed(Context& context, const Matrix& table, float scale, Rows output);
void linears(Context& context, std::span<const LinearOp> ops);
void experts(Context& context, const ExpertsOp& op);
void attention(Context& context, const AttentionOp& op);
void latent_attention(Context& context, const LatentAttentionOp& op);
void gated_delta(Context& context, const GatedDeltaOp& op);
void mamba2(Context& context, const Mamba2Op& op);
void short_convolution(Context& context, const ShortConvolutionOp& op);
void int8_slot(Context& context, const Int8SlotOp& op);
void copy_rows(Context& context, Rows input, RmsNorm norm, Rows output);
TokenLogprob choose_token(std::span<float> logits, const TokenQuery& query, Workspace& workspace);
DeviceLimits measure_limits(Context& context, std::span<const Matrix> matrices, WeightFormat format);
const char* instruction_set_in_use();

// The largest values, best first and the lower index first among equals: {index, value}.
void find_largest(std::span<const float> values, std::span<TokenLogprob> largest);

}  // namespace krait::cpu
