// Multi-head latent attention.

// Included once for each instruction set.
#if defined(KRAIT_LATENT_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_LATENT_ATTENTION_INL_H
#undef KRAIT_LATENT_ATTENTION_INL_H
#else
#define KRAIT_LATENT_ATTENTION_INL_H
#endif

#include "backend/cpu/expanded_attention-inl.h"
#include "backend/cpu/paged_attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

class LatentAttention {
 public:
  LatentAttention(Context& context, const LatentAttentionOp& op)
      : context_(context), op_(op), shape_(op.shape) {}

  void run() {
    const std::span<const RowRun> blocks = context_.blocks;
    context_.pool.run(static_cast<int>(blocks.size()),
                      [&](int task, int thread) HWY_ATTR { take_in(blocks[task], context_.own[thread]); });
    if (op_.output.count == 0) return;
    // An expanded sequence runs alone. Absorbed ones run together, and so read each head's matrices once.
    for (auto first = blocks.begin(); first != blocks.end();) {
      const bool expanded = expands(*first->sequence);
      const auto end = std::find_if(first, blocks.end(), [&](const RowRun& block) HWY_ATTR {
        if (expanded) return block.sequence != first->sequence;
        return expands(*block.sequence) || block.first_row - first->first_row >= kMostAbsorbedRows;
      });
      expanded ? ExpandedAttention(context_, op_, {first, end}).run() : absorb({first, end});
      first = end;
    }
  }

  void prepare(int row, int head, float* out) const {
    std::copy_n(latent_of(row, head), shape_.latent_dim, out);
    std::copy_n(op_.queries.row(row) + head * shape_.query_dim() + shape_.plain_dim, shape_.rotary_dim,
                out + shape_.latent_dim);
  }

  void finish(int row, int head, const Partial& whole, int query) const {
    whole.write_mean(query, shape_.latent_dim, latent_of(row, head));
  }

 private:
  static constexpr int kMostAbsorbedRows = 128;  // at a time, which bounds the memory
  static constexpr int kLeastExpandedRows = 16;  // fewer do not pay for a pass of their own over the weights

  // Expanding saves multiply-adds on each pair of a query and a key, and spends some on each earlier token.
  bool expands(const SequenceStep& sequence) const {
    if (op_.path != LatentPath::kCheaper) return op_.path == LatentPath::kExpanded;
    const double pairs = sequence.token_count * (sequence.first_position + sequence.token_count / 2.0);
    const double saved = pairs * (2 * shape_.latent_dim - shape_.expanded_dim());
    const double spent =
        static_cast<double>(sequence.first_position) * shape_.latent_dim * shape_.expanded_dim();
    return sequence.token_count >= kLeastExpandedRows && sequence.tentative == 0 &&
           saved > spent * relative_cost(op_.expansion.shape.format);
  }

  // Of a multiply-add with such weights, against one of attention, as measured with AVX-512.
  static double relative_cost(WeightFormat format) {
    if (format == WeightFormat::kInt8) return 0.4;
    return format == WeightFormat::kBF16Dot ? 0.55 : 1;
  }

  // Queries and keys are reordered alike, so their products do not change.
  void rotate_pairs(float* elements, int row, float* spare) const {
    if (shape_.interleaved && op_.rotary.width > 0) {
      const int pairs = shape_.rotary_dim / 2;
      for (int i = 0; i < pairs; ++i) {
        spare[i] = elements[2 * i];
        spare[pairs + i] = elements[2 * i + 1];
      }
      std::copy_n(spare, shape_.rotary_dim, elements);
    }
    rotate(elements, op_.rotary, row);
  }

  // Caches a block's tokens, and rotates and scales its queries where they lie.
  void take_in(const RowRun& block, Workspace& workspace) const {
    const KvHead cache(shape_.kv(), op_.cache, block.sequence->pages, 0);
    const int padded = round_up(shape_.cached_dim(), kPanelWidth);
    auto* elements = workspace.get<float>(padded + shape_.rotary_dim);
    for (int token = 0; token < block.count; ++token) {
      const int row = block.first_row + token;
      normalize(op_.latents.row(row), op_.latent_norm, shape_.latent_dim, elements);
      std::copy_n(op_.latents.row(row) + shape_.latent_dim, shape_.rotary_dim, elements + shape_.latent_dim);
      rotate_pairs(elements + shape_.latent_dim, row, elements + padded);
      cache.write(KvHead::kKey, block.first_position + token, elements);

      if (op_.output.count == 0) continue;
      float* queries = op_.queries.row(row);
      for (int head = 0; head < shape_.heads; ++head)
        rotate_pairs(queries + head * shape_.query_dim() + shape_.plain_dim, row, elements + padded);
      scale(queries, op_.scale, op_.queries.width, queries);
    }
  }

  // Each head has a latent for each row, first its absorbed query and then what that gathered, and a value.
  Rows latents_of(int head) const { return heads_.slice(head * rows_, rows_).columns(0, shape_.latent_dim); }
  Rows values_of(int head) const {
    return heads_.slice(head * rows_, rows_)
        .columns(round_up(shape_.latent_dim, kPanelWidth), shape_.value_dim);
  }
  float* latent_of(int row, int head) const { return latents_of(head).row(row - first_row_); }

  void absorb(std::span<const RowRun> blocks) {
    first_row_ = blocks.front().first_row;
    rows_ = blocks.back().first_row + blocks.back().count - first_row_;
    heads_ = {nullptr, shape_.heads * rows_, round_up(shape_.latent_dim, kPanelWidth) + shape_.value_dim};
    heads_.data = context_.latents.get<float>(heads_.count * heads_.stride());

    std::vector<LinearOp>& products = context_.head_products;
    products.resize(shape_.heads);
    for (int head = 0; head < shape_.heads; ++head) {
      products[head] = {
          .input = op_.queries.slice(first_row_, rows_).columns(head * shape_.query_dim(), shape_.plain_dim),
          .weights = *op_.key_absorbers[head],
          .output = latents_of(head)};
    }
    linears(context_, products);
    PagedAttention(context_, blocks, shape_.heads, shape_.kv(), op_.cache, *this).run();
    for (int head = 0; head < shape_.heads; ++head)
      products[head] = {
          .input = latents_of(head), .weights = *op_.value_expanders[head], .output = values_of(head)};
    linears(context_, products);
    context_.pool.run(rows_, [&](int row, int /*thread*/) HWY_ATTR {
      for (int head = 0; head < shape_.heads; ++head) {
        std::copy_n(values_of(head).row(row), shape_.value_dim,
                    op_.output.row(first_row_ + row) + head * shape_.value_dim);
      }
    });
  }

  Context& context_;
  const LatentAttentionOp& op_;
  const LatentShape& shape_;
  // Of the blocks that are being absorbed.
  int first_row_ = 0;
  int rows_ = 0;
  Rows heads_;  // [head][row]
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
