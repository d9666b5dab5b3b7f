// Latent attention for many tokens of one sequence.

// Included once for each instruction set.
#if defined(KRAIT_EXPANDED_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_EXPANDED_ATTENTION_INL_H
#undef KRAIT_EXPANDED_ATTENTION_INL_H
#else
#define KRAIT_EXPANDED_ATTENTION_INL_H
#endif

#include <array>
#include <numeric>

#include "backend/cpu/attention_segment-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// Keys and values are rebuilt from the cache for one segment at a time, so that the memory does not grow with
// the context. The blocks' tokens are already cached, and their queries rotated and scaled.
class ExpandedAttention {
 public:
  ExpandedAttention(Context& context, const LatentAttentionOp& op, std::span<const RowRun> blocks)
      : context_(context),
        op_(op),
        shape_(op.shape),
        blocks_(blocks),
        sequence_(*blocks.front().sequence),
        latents_{nullptr, kSegmentTokens, shape_.cached_dim()},
        expanded_{nullptr, kSegmentTokens, shape_.heads * shape_.expanded_dim()},
        wholes_{nullptr, round_up(shape_.value_dim, kPanelWidth)} {
    // Whole panels are read from any column on, which may run over into the next array.
    const size_t rows = kSegmentTokens * (latents_.stride() + expanded_.stride());
    latents_.data =
        context.latents.get<float>(rows + wholes_.stride() * shape_.heads * sequence_.token_count);
    expanded_.data = latents_.row(kSegmentTokens);
    wholes_.data = expanded_.row(kSegmentTokens);
  }

  void run() const {
    const KvHead cache(shape_.kv(), op_.cache, sequence_.pages, 0);
    const int shares =
        std::min(ceil_div(4 * context_.pool.size(), shape_.heads), static_cast<int>(blocks_.size()));
    const int end = sequence_.first_position + sequence_.token_count;
    for (int first = 0; first < end; first += kSegmentTokens) {
      const int length = std::min(kSegmentTokens, end - first);
      context_.pool.run(ceil_div(length, kPageTokens), [&](int page, int /*thread*/) HWY_ATTR {
        cache.read_keys(first + page * kPageTokens, latents_.row(page * kPageTokens), latents_.stride());
      });
      const LinearOp product{.input = latents_.slice(0, length).columns(0, shape_.latent_dim),
                             .weights = op_.expansion,
                             .output = expanded_.slice(0, length)};
      linears(context_, {&product, 1});
      context_.pool.run(shape_.heads * shares, [&](int task, int thread) HWY_ATTR {
        attend(task / shares, task % shares, shares, first, length, context_.own[thread]);
      });
    }
  }

 private:
  // Fills float32 pages with one head's keys and values for the segment.
  void lay_out(int head, int length, const KvHead& pages) const {
    for (int position = 0; position < length; position += kPageTokens) {
      const float* own = expanded_.row(position) + head * shape_.expanded_dim();
      // Each part overwrites what the whole panels of the one before left past its end.
      auto* keys = pages.panel<float>(KvHead::kKey, position);
      for (int strip = 0; strip < shape_.plain_dim; strip += kPanelWidth)
        transpose_square(own + strip, expanded_.stride(), keys + strip * kPageTokens, kPageTokens);
      for (int strip = 0; strip < shape_.rotary_dim; strip += kPanelWidth) {
        transpose_square(latents_.row(position) + shape_.latent_dim + strip, latents_.stride(),
                         keys + (shape_.plain_dim + strip) * kPageTokens, kPageTokens);
      }
      auto* values = pages.panel<float>(KvHead::kValue, position);
      for (int strip = 0; strip < shape_.value_dim; strip += kPanelWidth) {
        for (int i = 0; i < kPageTokens; ++i, values += kPanelWidth)
          hwy::CopyBytes<sizeof(float) * kPanelWidth>(own + i * expanded_.stride() + shape_.plain_dim + strip,
                                                      values);
      }
    }
  }

  // One head of every `shares`th block, over the segment from position `first` on.
  void attend(int head, size_t share, int shares, int first, int length, Workspace& workspace) const {
    const KvShape shape{KvType::kF32, 1, shape_.query_dim(), shape_.value_dim};
    std::array<int32_t, kSegmentTokens / kPageTokens> table{};
    std::iota(table.begin(), table.end(), 0);
    auto* scores = workspace.get<float>(kPageTokens * (kScoreStride + wholes_.stride()) +
                                        table.size() * shape.page_bytes() / sizeof(float));
    const Partial next{scores + kPageTokens * kScoreStride, wholes_.values};
    const KvHead pages(shape,
                       {.pages = {reinterpret_cast<std::byte*>(next.row(kPageTokens)), shape.page_bytes()},
                        .first_position = first == 0 ? op_.cache.first_position : 0},
                       table, 0);
    lay_out(head, length, pages);

    for (size_t i = share; i < blocks_.size(); i += shares) {
      const RowRun& block = blocks_[i];
      if (block.first_position < first) continue;
      const QueryBlock queries{
          {op_.queries.row(block.first_row) + head * shape_.query_dim(), op_.queries.stride()},
          block.first_position - first,
          block.count,
          1};
      const Partial whole =
          wholes_.after(head * sequence_.token_count + block.first_position - sequence_.first_position);
      Segment(pages, 0, queries, scores).attend(first == 0 ? whole : next);
      if (first > 0) whole.merge(next, block.count);
      if (queries.first_position >= kSegmentTokens) continue;
      for (int token = 0; token < block.count; ++token)
        whole.write_mean(token, shape_.value_dim,
                         op_.output.row(block.first_row + token) + head * shape_.value_dim);
    }
  }

  Context& context_;
  const LatentAttentionOp& op_;
  const LatentShape& shape_;
  std::span<const RowRun> blocks_;
  const SequenceStep& sequence_;
  Rows latents_;    // of the segment, as cached
  Rows expanded_;   // of the segment: [head][key | value]
  Partial wholes_;  // [head][token], over the segments so far
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
