#include <algorithm>

#include "backend/cuda/attention/prepare.h"
#include "backend/cuda/attention/read_kv.h"
#include "backend/cuda/linear/head_products.h"
#include "backend/cuda/operations.h"

namespace krait::cuda {
namespace {

// A block for each row of the output, which is a position of one sequence from `first` on.
struct ReadLatents {
  static constexpr int kThreads = 64;
  PagedKv kv;
  int first_page;
  int first;
  Rows output;

  KRAIT_DEVICE void run() const {
    const int position = first + block_index().x;
    const CachedVector cached(kv.type, kv.keys, kv.page(first_page, position, 0), position);
    for (int quad = thread_index(); 4 * quad < output.width; quad += kThreads) {
      Float4 elements = cached.quad(quad);
      for (float& element : elements.elements) element *= kv.keys.scale();
      store_as(position >= kv.first_position ? elements : Float4{}, output.row(block_index().x) + 4 * quad);
    }
  }
};

class LatentAttention {
 public:
  LatentAttention(Context& context, const LatentAttentionOp& op)
      : context_(context), op_(op), shape_(op.shape), kv_(shape_.kv(), op.cache, context.step.pages) {}

  void run() {
    if (op_.output.count == 0) return prepare(context_, storing({0, op_.latents.count}));
    int done = 0;
    for (const Run& run : context_.runs) {
      if (!expands(run)) continue;
      absorb_rows(done, run.first_row);
      expand(run);
      done = run.first_row + run.count;
    }
    absorb_rows(done, op_.latents.count);
  }

 private:
  // The rows that go through working memory at once.
  int slab_rows() const { return std::max((1 << 15) / shape_.heads, 1); }

  KvShape expanded_shape() const {
    const KvType type = is_float8(shape_.kv_type) ? KvType::kBF16 : shape_.kv_type;
    return {context_.exact ? KvType::kF32 : type, shape_.heads, shape_.query_dim(), shape_.value_dim};
  }
  size_t expanded_bytes(const Run& run) const {
    return ceil_div(run.end(), kPageTokens) * expanded_shape().page_bytes();
  }

  // Costs are in multiply-adds on tensor cores, for one head.
  bool expands(const Run& run) const {
    if (op_.path != LatentPath::kCheaper) return op_.path == LatentPath::kExpanded;
    constexpr int kLeastRows = 128;
    constexpr double kFloatCost = 800;  // to write one and read it again
    constexpr double kLaunchesCost = 6e9;
    if (context_.exact || run.count < kLeastRows || expanded_bytes(run) > context_.gpu.total_bytes / 64)
      return false;
    const double pairs = run.count * (run.first_position + run.count / 2.0);
    const double matrix = shape_.latent_dim * shape_.expanded_dim();
    const int absorbed_dim = shape_.cached_dim() + shape_.latent_dim;
    const double absorbed = pairs * absorbed_dim + run.count * (matrix + kFloatCost * absorbed_dim);
    const double expanded = pairs * (shape_.query_dim() + shape_.value_dim) +
                            run.end() * (matrix + 1.5 * kFloatCost * shape_.expanded_dim());
    return expanded + kLaunchesCost / shape_.heads < absorbed;
  }

  static Rows part_of(Rows all, RowRange rows) { return all.slice(rows.first, rows.count); }

  Prepare storing(RowRange rows) const {
    return {.kv = kv_,
            .rows = rows,
            .rotary = op_.rotary,
            .interleaved = shape_.interleaved,
            .keys = {{part_of(op_.latents, rows), 0},
                     1,
                     shape_.cached_dim(),
                     op_.latent_norm,
                     shape_.latent_dim,
                     shape_.latent_dim}};
  }

  // Stores the rows' latents, and puts their queries' rotated parts at `column` of each head of `queries`.
  void store_and_rotate(RowRange rows, HeadVectors queries, int column) {
    Prepare op = storing(rows);
    op.queries = {.vectors = {part_of(op_.queries, rows).columns(shape_.plain_dim, 0), shape_.query_dim()},
                  .heads = shape_.heads,
                  .width = shape_.rotary_dim,
                  .first_rotated = 0};
    op.prepared_queries = queries;
    op.prepared_queries.data += column;
    prepare(context_, op);
  }

  void absorb_rows(int first, int end) {
    for (; first < end; first += slab_rows()) absorb({first, std::min(slab_rows(), end - first)});
  }

  void absorb(RowRange rows) {
    const Rows queries =
        scratch_rows(context_, "attention queries", rows.count, shape_.heads * shape_.cached_dim());
    const Rows gathered =
        scratch_rows(context_, "attention latents", rows.count, shape_.heads * shape_.latent_dim);
    const Attend op{.kv = kv_,
                    .rows = rows,
                    .group = shape_.heads,
                    .scale = op_.scale,
                    .queries = {queries, shape_.cached_dim()},
                    .output = {gathered, shape_.latent_dim}};
    head_products(context_, part_of(op_.queries, rows), shape_.query_dim(), op_.key_absorbers, queries,
                  shape_.cached_dim());
    store_and_rotate(rows, op.queries, shape_.latent_dim);
    attend(context_, op);
    head_products(context_, gathered, shape_.latent_dim, op_.value_expanders, part_of(op_.output, rows),
                  shape_.value_dim);
  }

  // Rebuilds every head's keys and values, as a cache of plain attention.
  void expand(const Run& run) {
    const RowRange rows{run.first_row, run.count};
    const HeadVectors queries(part_of(op_.queries, rows), shape_.query_dim());
    store_and_rotate(rows, queries, shape_.plain_dim);
    const KvShape shape = expanded_shape();
    const Strided pages{context_.scratch<std::byte>("attention pages", expanded_bytes(run)),
                        shape.page_bytes()};
    const PagedKv kv(shape, {.pages = pages, .first_position = kv_.first_position}, nullptr);
    const int most = 2 * slab_rows();
    for (int first = 0; first < run.end(); first += most)
      expand_positions(run, {first, std::min(most, run.end() - first)}, kv);
    attend(context_, {.kv = kv,
                      .rows = rows,
                      .group = 1,
                      .scale = op_.scale,
                      .queries = queries,
                      .output = {part_of(op_.output, rows), shape_.value_dim}});
  }

  void expand_positions(const Run& run, RowRange positions, const PagedKv& kv) {
    const Rows latents = scratch_rows(context_, "attention latents", positions.count, shape_.cached_dim());
    const Rows heads =
        scratch_rows(context_, "attention queries", positions.count, shape_.heads * shape_.expanded_dim());
    launch(context_, ReadLatents{kv_, run.first_page, positions.first, latents}, {positions.count});
    const LinearOp product{
        .input = latents.columns(0, shape_.latent_dim), .weights = op_.expansion, .output = heads};
    linears(context_, {&product, 1});
    prepare(context_, {.kv = kv,
                       .rows = positions,
                       .keys = {.vectors = {heads, shape_.expanded_dim()},
                                .heads = shape_.heads,
                                .width = shape_.query_dim(),
                                .tails = {latents.columns(shape_.latent_dim, 0), 0},
                                .tail_width = shape_.rotary_dim},
                       .values = {{heads.columns(shape_.plain_dim, 0), shape_.expanded_dim()},
                                  shape_.heads,
                                  shape_.value_dim}});
  }

  Context& context_;
  const LatentAttentionOp& op_;
  const LatentShape& shape_;
  PagedKv kv_;
};

}  // namespace

void latent_attention(Context& context, const LatentAttentionOp& op) { LatentAttention(context, op).run(); }

}  // namespace krait::cuda
