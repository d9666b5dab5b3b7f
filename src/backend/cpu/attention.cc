#include <algorithm>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/panel_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {
namespace {

static_assert(kPageTokens == kPanelWidth, "a page of keys is one panel");

// Softmax is taken over fixed segments of positions, which are then merged in order. The result is the
// same whether one thread or several took the segments.
constexpr int kSegmentTokens = 8 * kPageTokens;
constexpr int kScoreStride = kSegmentTokens + 16;
constexpr int kMostRowsToSplit = 4;  // blocks of more tokens are numerous enough to share out whole

// Attention of some queries over some positions. For each query: the sum of values weighted by
// exp(score - peak), then the peak, then the sum of the weights.
struct Partial {
  float* data;
  int values;  // head_dim, padded to whole panels

  size_t stride() const { return values + 16; }
  float* row(int query) const { return data + query * stride(); }
  float& peak(int query) const { return row(query)[values]; }
  float& weight(int query) const { return row(query)[values + 1]; }
  Partial after(size_t queries) const { return {data + queries * stride(), values}; }

  void merge(const Partial& later, int queries) const {
    for (int query = 0; query < queries; ++query) {
      const float top = std::max(peak(query), later.peak(query));
      const float own = std::exp(peak(query) - top);
      const float other = std::exp(later.peak(query) - top);
      for (int i = 0; i < values; i += kLanes) {
        store(hn::MulAdd(load(later.row(query) + i), splat(other), hn::Mul(load(row(query) + i), splat(own))),
              row(query) + i);
      }
      weight(query) = weight(query) * own + later.weight(query) * other;
      peak(query) = top;
    }
  }
};

// A page holds, for each KV head, its keys as one panel [element][position] and then its values as panels
// [strip of elements][position][element in the strip].
template <class T>
class PagedAttention {
 public:
  PagedAttention(Context& context, const AttentionOp& op)
      : context_(context),
        op_(op),
        shape_(op.shape),
        group_(shape_.heads / shape_.kv_heads),
        padded_dim_(round_up(shape_.head_dim, kPanelWidth)) {}

  void run() const {
    const int units = static_cast<int>(context_.blocks.size()) * shape_.kv_heads;
    context_.pool.run(
        units, [&](int unit, int thread) HWY_ATTR { store_tokens(unit_at(unit), context_.own[thread]); });

    // A long context with few queries is one task for each segment, and is merged afterwards.
    int64_t total_cost = 0;
    for (const RowRun& block : context_.blocks)
      total_cost += int64_t{block.count} * segments(block) * shape_.kv_heads;
    std::vector<AttentionTask>& tasks = context_.attention_tasks;
    tasks.clear();
    size_t partial_rows = 0;
    for (int unit = 0; unit < units; ++unit) {
      const RowRun& block = unit_at(unit).block;
      const bool split = block.count <= kMostRowsToSplit && segments(block) > 1 &&
                         int64_t{block.count} * segments(block) * 4 * context_.pool.size() > total_cost;
      if (!split) tasks.push_back({.unit = unit});
      for (int segment = 0; split && segment < segments(block); ++segment) {
        tasks.push_back({unit, segment, partial_rows});
        partial_rows += block.count * group_;
      }
    }
    Partial partials{nullptr, padded_dim_};
    partials.data = context_.shared.get<float>(partial_rows * partials.stride());

    context_.pool.run(static_cast<int>(tasks.size()), [&](int task, int thread) HWY_ATTR {
      attend(tasks[task], partials, context_.own[thread]);
    });
    if (partial_rows == 0) return;
    std::erase_if(tasks, [](const AttentionTask& task) { return task.segment != 0; });
    context_.pool.run(static_cast<int>(tasks.size()), [&](int task, int /*thread*/) HWY_ATTR {
      const Unit unit = unit_at(tasks[task].unit);
      const int queries = unit.block.count * group_;
      const Partial whole = partials.after(tasks[task].partial_row);
      for (int segment = 1; segment < segments(unit.block); ++segment)
        whole.merge(whole.after(segment * queries), queries);
      write_output(unit, whole);
    });
  }

 private:
  // A block of tokens and one KV head. Its queries are [token][head of the group].
  struct Unit {
    const RowRun& block;
    int kv_head;
  };

  Unit unit_at(int index) const {
    const int blocks = static_cast<int>(context_.blocks.size());
    return {context_.blocks[index % blocks], index / blocks};
  }
  static int segments(const RowRun& block) {
    return ceil_div(block.first_position + block.count, kSegmentTokens);
  }

  T* keys(const Unit& unit, int position) const {
    std::byte* page = op_.pages + unit.block.sequence->pages[position / kPageTokens] * shape_.page_bytes();
    return reinterpret_cast<T*>(page) + 2 * unit.kv_head * padded_dim_ * kPageTokens;
  }
  T* values(const Unit& unit, int position, int element) const {
    return keys(unit, position) + (padded_dim_ + element) * kPageTokens +
           position % kPageTokens * kPanelWidth;
  }
  const float* query_of(const Unit& unit, int query) const {
    return op_.input.row(unit.block.first_row + query / group_) +
           (unit.kv_head * group_ + query % group_) * shape_.query_stride();
  }

  void normalize_and_rotate(const float* head, RmsNorm norm, int row, float* out) const {
    normalize(head, norm, shape_.head_dim, out);
    const int pairs = op_.rotary.width / 2;
    const float* cosines = op_.rotary.row(row);
    for_slices(pairs, [&](auto at) KRAIT_INLINE_LAMBDA {
      const Floats first = at.of(out);
      const Floats second = at.of(out + pairs);
      at.set(out, hn::NegMulAdd(second, at.of(cosines + pairs), hn::Mul(first, at.of(cosines))));
      at.set(out + pairs, hn::MulAdd(first, at.of(cosines + pairs), hn::Mul(second, at.of(cosines))));
    });
  }

  void store_tokens(const Unit& unit, Workspace& workspace) const {
    auto* head = workspace.get<float>(2 * padded_dim_);
    auto* narrowed = reinterpret_cast<T*>(head + padded_dim_);
    std::fill(head + shape_.head_dim, head + padded_dim_, 0.0F);
    for (int token = 0; token < unit.block.count; ++token) {
      const int row = unit.block.first_row + token;
      const int position = unit.block.first_position + token;
      const float* input = op_.input.row(row) + unit.kv_head * shape_.head_dim;

      normalize_and_rotate(input + shape_.keys_offset(), op_.key_norm, row, head);
      for (int i = 0; i < padded_dim_; i += kLanes) store(load(head + i), narrowed + i);
      T* key = keys(unit, position) + position % kPageTokens;
      for (int i = 0; i < shape_.head_dim; ++i) key[i * kPageTokens] = narrowed[i];

      std::copy_n(input + shape_.values_offset(), shape_.head_dim, head);
      for (int i = 0; i < padded_dim_; i += kLanes) {
        store(load(head + i), values(unit, position, i - i % kPanelWidth) + i % kPanelWidth);
      }
    }
  }

  void attend(const AttentionTask& task, const Partial& partials, Workspace& workspace) const {
    const Unit unit = unit_at(task.unit);
    const int count = unit.block.count * group_;
    const size_t stride = partials.stride();
    auto* scores = workspace.get<float>(count * (kScoreStride + 3 * stride));
    float* queries = scores + count * kScoreStride;
    for (int query = 0; query < count; ++query) {
      float* out = queries + query * stride;
      normalize_and_rotate(query_of(unit, query), op_.query_norm, unit.block.first_row + query / group_, out);
      scale(out, op_.scale, shape_.head_dim, out);
    }
    if (task.segment >= 0)
      return attend_segment(unit, task.segment, queries, scores, partials.after(task.partial_row));

    const Partial whole{queries + count * stride, padded_dim_};
    const Partial next = whole.after(count);
    for (int segment = 0; segment < segments(unit.block); ++segment) {
      attend_segment(unit, segment, queries, scores, segment == 0 ? whole : next);
      if (segment > 0) whole.merge(next, count);
    }
    write_output(unit, whole);
  }

  void attend_segment(const Unit& unit, int segment, const float* queries, float* scores,
                      const Partial& out) const {
    const int count = unit.block.count * group_;
    const int first = segment * kSegmentTokens;
    const int end = unit.block.first_position + unit.block.count;
    const int length = std::min(kSegmentTokens, end - first);
    for (int i = 0; i < length; i += kPageTokens) {
      const T* next = i + kPageTokens < length ? keys(unit, first + i + kPageTokens) : values(unit, first, 0);
      panel_product({queries, out.stride()}, count, keys(unit, first + i), shape_.head_dim,
                    {scores + i, kScoreStride}, next);
    }
    const int padded_length = round_up(length, kLanes);
    for (int query = 0; query < count; ++query) {
      float* row = scores + query * kScoreStride;
      const int visible = std::min(length, unit.block.first_position + query / group_ + 1 - first);
      std::fill(row + visible, row + padded_length, -INFINITY);
      Floats peaks = load(row);
      for (int i = kLanes; i < padded_length; i += kLanes) peaks = hn::Max(peaks, load(row + i));
      out.peak(query) = hn::ReduceMax(kFloats, peaks);
      peaks = splat(out.peak(query));
      Floats total = splat(0);
      for (int i = 0; i < padded_length; i += kLanes) {
        const Floats weights = exponential(hn::Sub(load(row + i), peaks));
        store(weights, row + i);
        total = hn::Add(total, weights);
      }
      out.weight(query) = sum_of(total);
    }
    // Only positions that were written are read: what an earlier sequence left may not be finite.
    for (int i = 0; i < length; i += kPageTokens) {
      const int following = first + i + kPageTokens;
      const T* next = i + kPageTokens < length ? values(unit, following, 0)
                                               : keys(unit, following < end ? following : first);
      for (int element = 0; element < padded_dim_; element += kPanelWidth) {
        panel_product({scores + i, kScoreStride}, count, values(unit, first + i, element),
                      std::min(kPageTokens, length - i),
                      {out.data + element, out.stride(), i == 0 ? 0.0F : 1.0F}, next + element * kPageTokens);
      }
    }
  }

  void write_output(const Unit& unit, const Partial& whole) const {
    for (int query = 0; query < unit.block.count * group_; ++query) {
      float* out = op_.output.row(unit.block.first_row + query / group_) +
                   (unit.kv_head * group_ + query % group_) * shape_.head_dim;
      const float* gates = query_of(unit, query) + shape_.head_dim;
      const Floats factor = splat(1 / whole.weight(query));
      for_slices(shape_.head_dim, [&](auto at) KRAIT_INLINE_LAMBDA {
        const Floats mean = hn::Mul(at.of(whole.row(query)), factor);
        at.set(out, shape_.gated ? times_sigmoid(mean, at.of(gates)) : mean);
      });
    }
  }

  Context& context_;
  const AttentionOp& op_;
  const AttentionShape& shape_;
  int group_;  // query heads for each KV head
  int padded_dim_;
};

void run_attention(Context& context, const AttentionOp& op) {
  switch (op.shape.kv_type) {
    case DType::kF32:
      return PagedAttention<float>(context, op).run();
    case DType::kF16:
      return PagedAttention<hwy::float16_t>(context, op).run();
    case DType::kBF16:
      return PagedAttention<hwy::bfloat16_t>(context, op).run();
  }
}

}  // namespace
}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace krait::cpu {

HWY_EXPORT(run_attention);
void attention(Context& context, const AttentionOp& op) { HWY_DYNAMIC_DISPATCH(run_attention)(context, op); }

}  // namespace krait::cpu
#endif
