// The arithmetic under every kind of attention.

// Included once for each instruction set.
#if defined(KRAIT_ATTENTION_SEGMENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_ATTENTION_SEGMENT_INL_H
#undef KRAIT_ATTENTION_SEGMENT_INL_H
#else
#define KRAIT_ATTENTION_SEGMENT_INL_H
#endif

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_head-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// Softmax is taken over fixed segments of positions, which are then merged in order. The result is the
// same whether one thread or several took the segments.
inline constexpr int kSegmentTokens = 8 * kPageTokens;
inline constexpr int kScoreStride = kSegmentTokens + 16;

// Attention of some queries over some positions. For each query: the sum of values weighted by
// exp(score - peak), then the peak, then the sum of the weights.
struct Partial {
  float* data;
  int values;  // padded to whole panels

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

  void write_mean(int query, int count, float* out) const {
    scale(row(query), 1 / weight(query), count, out);
  }
};

// The scaled queries of consecutive tokens within one page, [token][head of a group that shares its keys].
struct QueryBlock {
  LeftOperand rows;
  int first_position;
  int tokens;
  int group;
};

// One block of queries against one segment of a head's positions.
class Segment {
 public:
  // `scores` has room for kScoreStride floats for each query.
  Segment(const KvHead& head, int index, const QueryBlock& queries, float* scores)
      : head_(head),
        queries_(queries),
        count_(queries.tokens * queries.group),
        first_(index * kSegmentTokens),
        end_(std::min(queries.first_position + queries.tokens, head.capacity())),
        length_(std::min(kSegmentTokens, end_ - first_)),
        scores_(scores) {}

  HWY_NOINLINE void attend(const Partial& out) const {
    with_element(head_.shape().type, [&]<class T>() KRAIT_INLINE_LAMBDA {
      score<T>();
      take_softmax(out);
      gather<T>(out);
    });
  }

 private:
  using enum KvHead::Part;

  template <class T>
  void score() const {
    const KvShape& shape = head_.shape();
    for (int i = 0; i < length_; i += kPageTokens) {
      const T* keys = head_.panel<T>(kKey, first_ + i);
      const T* next = i + kPageTokens < length_ ? head_.panel<T>(kKey, first_ + i + kPageTokens)
                                                : head_.panel<T>(shape.latent ? kKey : kValue, first_);
      if constexpr (sizeof(T) == 1) {
        for (const KvHead::Part part : {kKey, kValue}) prefetch(head_.factors(part, first_ + i));
      }
      panel_product(queries_.rows, count_, keys, shape.key_dim, {scores_ + i, kScoreStride}, next);
    }
  }

  // Turns the scores into weights. The scales of 8-bit keys and values apply here, once for each position.
  HWY_NOINLINE void take_softmax(const Partial& out) const {
    const bool scaled = is_float8(head_.shape().type);
    HWY_ALIGN_MAX float scales[2][kSegmentTokens];
    for (int i = 0; scaled && i < length_; i += kPageTokens) {
      for (const KvHead::Part part : {kKey, kValue}) head_.read_scales(part, first_ + i, scales[part] + i);
    }
    const int padded_length = round_up(length_, kLanes);
    for (int query = 0; query < count_; ++query) {
      float* row = scores_ + query * kScoreStride;
      for (int i = 0; scaled && i < padded_length; i += kLanes)
        store(hn::Mul(load(row + i), load(scales[kKey] + i)), row + i);
      const int visible = std::min(length_, queries_.first_position + query / queries_.group + 1 - first_);
      std::fill(row + visible, row + padded_length, -INFINITY);
      if (first_ < head_.first_position()) row[0] = -INFINITY;
      Floats peaks = load(row);
      for (int i = kLanes; i < padded_length; i += kLanes) peaks = hn::Max(peaks, load(row + i));
      out.peak(query) = hn::ReduceMax(kFloats, peaks);
      peaks = splat(out.peak(query));
      Floats total = splat(0);
      for (int i = 0; i < padded_length; i += kLanes) {
        const Floats weights = exponential(hn::Sub(load(row + i), peaks));
        store(scaled ? hn::Mul(weights, load(scales[kValue] + i)) : weights, row + i);
        total = hn::Add(total, weights);
      }
      out.weight(query) = sum_of(total);
    }
  }

  // Only positions that were written are summed: what an earlier sequence left may not be finite.
  template <class T>
  void gather(const Partial& out) const {
    const bool latent = head_.shape().latent;
    for (int i = 0; i < length_; i += kPageTokens) {
      const T* values = head_.panel<T>(latent ? kKey : kValue, first_ + i);
      // Latents are in the cache since they were scored, which leaves time to fetch the next segment's.
      const int ahead = first_ + i + (latent ? kSegmentTokens : kPageTokens);
      const T* next = ahead < first_ + length_ ? head_.panel<T>(kValue, ahead)
                                               : head_.panel<T>(kKey, ahead < end_ ? ahead : first_);
      const LeftOperand weights{scores_ + i, kScoreStride};
      const int depth = std::min(kPageTokens, length_ - i);
      for (int strip = 0; strip < out.values; strip += kPanelWidth, values += kSquare, next += kSquare) {
        const PanelSums sums{out.data + strip, out.stride(), i == 0 ? 0.0F : 1.0F};
        if (latent) {
          HWY_ALIGN_MAX float square[kSquare];
          for (size_t at = 0; at < kSquare; at += kCacheLine / sizeof(T)) prefetch(next + at);
          transpose_square(values, kPageTokens, square, kPanelWidth);
          panel_product(weights, count_, square, depth, sums, square);
        } else {
          panel_product(weights, count_, values, depth, sums, next);
        }
      }
    }
  }

  const KvHead& head_;
  QueryBlock queries_;
  int count_;   // of queries
  int first_;   // position
  int end_;     // of the positions that any of the queries sees, in any segment
  int length_;  // of those, in this segment
  float* scores_;
};

// Rotates element i with element i + table.width / 2, by the angles of `row`.
HWY_INLINE void rotate(float* head, Rows table, int row) {
  const int pairs = table.width / 2;
  for_slices(pairs, [&](auto at) KRAIT_INLINE_LAMBDA {
    const Floats cosines = at.of(table.row(row));
    const Floats sines = at.of(table.row(row) + pairs);
    const Floats first = at.of(head);
    const Floats second = at.of(head + pairs);
    at.set(head, hn::NegMulAdd(second, sines, hn::Mul(first, cosines)));
    at.set(head + pairs, hn::MulAdd(first, sines, hn::Mul(second, cosines)));
  });
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
