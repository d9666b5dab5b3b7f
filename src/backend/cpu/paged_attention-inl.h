// Attention over the KV cache, shared out between threads.

// Included once for each instruction set.
#if defined(KRAIT_PAGED_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_PAGED_ATTENTION_INL_H
#undef KRAIT_PAGED_ATTENTION_INL_H
#else
#define KRAIT_PAGED_ATTENTION_INL_H
#endif

#include "backend/cpu/attention_segment-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// The blocks' own keys and values are already in the cache. `Client` knows the rest:
//   prepare(row, head, out)             writes a scaled query
//   finish(row, head, partial, query)   takes its result
template <class Client>
class PagedAttention {
 public:
  PagedAttention(Context& context, std::span<const RowRun> blocks, int heads, const KvShape& shape,
                 const KvCache& cache, const Client& client)
      : context_(context),
        blocks_(blocks),
        shape_(shape),
        cache_(cache),
        client_(client),
        heads_(heads),
        group_(group_size(heads / shape.heads, std::ranges::max(blocks, {}, &RowRun::count).count)) {}

  void run() const {
    // A long context with few queries is one task for each segment, and is merged afterwards.
    const int groups = heads_ / group_;
    int64_t total_cost = 0;
    for (const RowRun& block : blocks_) total_cost += int64_t{block.count} * segments(block) * groups;
    std::vector<AttentionTask>& tasks = context_.attention_tasks;
    tasks.clear();
    size_t partial_rows = 0;
    for (int unit = 0; unit < static_cast<int>(blocks_.size()) * groups; ++unit) {
      const RowRun& block = unit_at(unit).block;
      const bool split = block.count <= kMostRowsToSplit && segments(block) > 1 &&
                         int64_t{block.count} * segments(block) * 4 * context_.pool.size() > total_cost;
      if (!split) tasks.push_back({.unit = unit});
      for (int segment = 0; split && segment < segments(block); ++segment) {
        tasks.push_back({unit, segment, partial_rows});
        partial_rows += block.count * group_;
      }
    }
    Partial partials{nullptr, round_up(shape_.value_dim, kPanelWidth)};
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
      finish(unit, whole);
    });
  }

 private:
  static constexpr int kMostRowsToSplit = 4;  // blocks of more tokens are numerous enough to share out whole
  static constexpr int kMostQueries = 128;    // of a unit, so that its work stays in L2

  // A block of tokens and a group of heads that share their keys.
  struct Unit {
    const RowRun& block;
    int first_head;
  };

  static int group_size(int sharing, int tokens) {
    int size = std::min(sharing, kMostQueries / tokens);
    while (sharing % size != 0) --size;
    return size;
  }
  static int segments(const RowRun& block) {
    return ceil_div(block.first_position + block.count, kSegmentTokens);
  }
  Unit unit_at(size_t index) const {
    return {blocks_[index % blocks_.size()], static_cast<int>(index / blocks_.size()) * group_};
  }

  void attend(const AttentionTask& task, const Partial& partials, Workspace& workspace) const {
    const Unit unit = unit_at(task.unit);
    const RowRun& block = unit.block;
    const int count = block.count * group_;
    const size_t stride = Rows::row_stride(shape_.key_dim);
    auto* scores = workspace.get<float>(count * (kScoreStride + stride + 2 * partials.stride()));
    float* rows = scores + count * kScoreStride;
    for (int query = 0; query < count; ++query)
      client_.prepare(block.first_row + query / group_, unit.first_head + query % group_,
                      rows + query * stride);
    const QueryBlock queries{{rows, stride}, block.first_position, block.count, group_};
    const KvHead head(shape_, cache_, block.sequence->pages, unit.first_head / (heads_ / shape_.heads));
    if (task.segment >= 0)
      return Segment(head, task.segment, queries, scores).attend(partials.after(task.partial_row));

    const Partial whole{rows + count * stride, partials.values};
    const Partial next = whole.after(count);
    for (int segment = 0; segment < segments(block); ++segment) {
      Segment(head, segment, queries, scores).attend(segment == 0 ? whole : next);
      if (segment > 0) whole.merge(next, count);
    }
    finish(unit, whole);
  }

  void finish(const Unit& unit, const Partial& whole) const {
    for (int query = 0; query < unit.block.count * group_; ++query)
      client_.finish(unit.block.first_row + query / group_, unit.first_head + query % group_, whole, query);
  }

  Context& context_;
  std::span<const RowRun> blocks_;
  KvShape shape_;
  const KvCache& cache_;
  const Client& client_;
  int heads_;
  int group_;
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
