#include <algorithm>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/latent_attention-inl.h"
#include "backend/cpu/paged_attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

class GroupedAttention {
 public:
  GroupedAttention(Context& context, const AttentionOp& op) : context_(context), op_(op), shape_(op.shape) {}

  void run() const {
    const int blocks = static_cast<int>(context_.blocks.size());
    context_.pool.run(blocks * shape_.kv_heads, [&](int task, int thread) HWY_ATTR {
      store_tokens(context_.blocks[task % blocks], task / blocks, context_.own[thread]);
    });
    if (op_.output.count == 0) return;
    PagedAttention(context_, context_.blocks, shape_.heads, shape_.kv(), op_.cache, *this).run();
  }

  void prepare(int row, int head, float* out) const {
    normalize(query_of(row, head), op_.query_norm, shape_.head_dim, out);
    rotate(out, op_.rotary, row);
    scale(out, op_.scale, shape_.head_dim, out);
  }

  void finish(int row, int head, const Partial& whole, int query) const {
    float* out = op_.output.row(row) + head * shape_.head_dim;
    whole.write_mean(query, shape_.head_dim, out);
    if (!shape_.gated) return;
    const float* gates = query_of(row, head) + shape_.head_dim;
    for_slices(shape_.head_dim,
               [&](auto at) KRAIT_INLINE_LAMBDA { at.set(out, times_sigmoid(at.of(out), at.of(gates))); });
  }

 private:
  const float* query_of(int row, int head) const { return op_.input.row(row) + head * shape_.query_stride(); }

  void store_tokens(const RowRun& block, int kv_head, Workspace& workspace) const {
    const KvHead head(shape_.kv(), op_.cache, block.sequence->pages, kv_head);
    auto* elements = workspace.get<float>(round_up(shape_.head_dim, kPanelWidth));
    for (int token = 0; token < block.count; ++token) {
      const int row = block.first_row + token;
      const float* input = op_.input.row(row) + kv_head * shape_.head_dim;
      normalize(input + shape_.keys_offset(), op_.key_norm, shape_.head_dim, elements);
      rotate(elements, op_.rotary, row);
      head.write(KvHead::kKey, block.first_position + token, elements);
      std::copy_n(input + shape_.values_offset(), shape_.head_dim, elements);
      head.write(KvHead::kValue, block.first_position + token, elements);
    }
  }

  Context& context_;
  const AttentionOp& op_;
  const AttentionShape& shape_;
};

void run_attention(Context& context, const AttentionOp& op) { GroupedAttention(context, op).run(); }
void run_latent_attention(Context& context, const LatentAttentionOp& op) {
  LatentAttention(context, op).run();
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_attention);
void attention(Context& context, const AttentionOp& op) { HWY_DYNAMIC_DISPATCH(run_attention)(context, op); }

HWY_EXPORT(run_latent_attention);
void latent_attention(Context& context, const LatentAttentionOp& op) {
  HWY_DYNAMIC_DISPATCH(run_latent_attention)(context, op);
}

}  // namespace krait::cpu
#endif
