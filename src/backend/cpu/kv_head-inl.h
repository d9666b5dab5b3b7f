// The layout of the KV cache, and its types.

// Included once for each instruction set.
#if defined(KRAIT_KV_HEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_KV_HEAD_INL_H
#undef KRAIT_KV_HEAD_INL_H
#else
#define KRAIT_KV_HEAD_INL_H
#endif

#include <bit>
#include <span>

#include "backend/cpu/float8-inl.h"
#include "backend/cpu/panel_product-inl.h"
#include "ops/kv_cache.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

static_assert(kPageTokens == kPanelWidth, "a page of keys is one panel");

inline constexpr int kSquare = kPanelWidth * kPanelWidth;

// Calls body.operator()<T>() with the type of a cache's elements.
template <class Body>
HWY_INLINE void with_element(KvType type, const Body& body) {
  switch (type) {
    case KvType::kF32:
      return body.template operator()<float>();
    case KvType::kF16:
      return body.template operator()<hwy::float16_t>();
    case KvType::kBF16:
      return body.template operator()<hwy::bfloat16_t>();
    case KvType::kE4M3:
      return body.template operator()<E4M3>();
    case KvType::kE5M2:
      return body.template operator()<E5M2>();
  }
}

// Of kPanelWidth rows and columns.
template <class T>
HWY_NOINLINE void transpose_square(const T* from, size_t from_stride, float* to, size_t to_stride) {
  constexpr int kRounds = std::countr_zero(unsigned{kLanes});  // of perfect shuffles
  for (int tile = 0; tile < kPanelVectors * kPanelVectors; ++tile) {
    const int row = tile / kPanelVectors * kLanes;
    const int column = tile % kPanelVectors * kLanes;
    Floats rows[kLanes];
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) rows[i] = load(from + (row + i) * from_stride + column);
    HWY_UNROLL(4)
    for (int round = 0; round < kRounds; ++round) {
      Floats mixed[kLanes];
      HWY_UNROLL(8)
      for (int i = 0; i < kLanes / 2; ++i) {
        mixed[2 * i] = hn::InterleaveWholeLower(kFloats, rows[i], rows[i + kLanes / 2]);
        mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, rows[i], rows[i + kLanes / 2]);
      }
      HWY_UNROLL(16)
      for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) store(rows[i], to + (column + i) * to_stride + row);
  }
}

// One head of one sequence. In each page it has its keys as one panel [element][position], its values as
// panels [strip of elements][position][element in the strip], and for 8-bit types a bfloat16 factor for each
// key and then each value. Such an element is its code times its factor times the layer's scale.
class KvHead {
 public:
  enum Part : uint8_t { kKey, kValue };

  KvHead(const KvShape& shape, const KvCache& cache, std::span<const int32_t> pages, int head)
      : shape_(shape),
        memory_{cache.pages.first + head * shape.head_bytes(), cache.pages.stride},
        pages_(pages),
        first_position_(cache.first_position),
        given_{cache.scales.key, shape.latent ? cache.scales.key : cache.scales.value} {}

  const KvShape& shape() const { return shape_; }
  int first_position() const { return first_position_; }
  int capacity() const { return static_cast<int>(pages_.size()) * kPageTokens; }

  // The first panel of the page that holds `position`.
  template <class T>
  T* panel(Part part, int position) const {
    return reinterpret_cast<T*>(page(position) + (part == kKey ? 0 : shape_.key_bytes()));
  }

  // Overwrites `elements`, which has room for whole panels.
  void write(Part part, int position, float* elements) const {
    const int count = part == kKey ? shape_.key_dim : shape_.value_dim;
    const int padded = round_up(count, kPanelWidth);
    std::fill(elements + count, elements + padded, 0.0F);
    with_element(shape_.type, [&]<class T>() KRAIT_INLINE_LAMBDA {
      if constexpr (sizeof(T) == 1) fit_range<T>(part, position, elements, padded);
      T* to = panel<T>(part, position) + position % kPageTokens * (part == kKey ? 1 : kPanelWidth);
      for (int strip = 0; strip < padded; strip += kPanelWidth, to += kSquare) {
        T key[kPanelWidth];
        for (int i = 0; i < kPanelWidth; i += kLanes)
          store(load(elements + strip + i), (part == kKey ? key : to) + i);
        for (int i = 0; part == kKey && i < kPanelWidth; ++i) to[i * kPageTokens] = key[i];
      }
    });
  }

  // For an 8-bit type: what the codes of each position in a page are to be multiplied by.
  void read_scales(Part part, int position, float* out) const {
    const Floats common = splat(layer_scale(part));
    const hwy::bfloat16_t* own = factors(part, position);
    for (int i = 0; i < kPageTokens; i += kLanes) store(hn::Mul(load(own + i), common), out + i);
  }

  // The keys of a page as rows, each of whole panels.
  void read_keys(int position, float* rows, size_t stride) const {
    with_element(shape_.type, [&]<class T>() KRAIT_INLINE_LAMBDA {
      for (int strip = 0; strip < shape_.key_dim; strip += kPanelWidth)
        transpose_square(panel<T>(kKey, position) + strip * kPageTokens, kPageTokens, rows + strip, stride);
    });
    if (!is_float8(shape_.type)) return;
    float scales[kPageTokens];
    read_scales(kKey, position, scales);
    for (int i = 0; i < kPageTokens; ++i)
      scale(rows + i * stride, scales[i], shape_.key_dim, rows + i * stride);
  }

  hwy::bfloat16_t* factors(Part part, int position) const {
    return reinterpret_cast<hwy::bfloat16_t*>(page(position) + shape_.key_bytes() + shape_.value_bytes()) +
           (part == kKey || shape_.latent ? 0 : kPageTokens);
  }

 private:
  std::byte* page(int position) const { return memory_[pages_[position / kPageTokens]]; }

  float layer_scale(Part part) const {
    return given_[part] == 0 ? 1 : given_[part] / (shape_.type == KvType::kE4M3 ? E4M3::kUnit : E5M2::kUnit);
  }

  // Chooses the position's factor, and divides the elements by their whole scale.
  template <class T>
  void fit_range(Part part, int position, float* elements, int count) const {
    // As integers, so that NaN wins.
    Ints sizes = hn::Zero(kInts);
    for (int i = 0; i < count; i += kLanes)
      sizes = hn::Max(sizes, hn::BitCast(kInts, hn::Abs(load(elements + i))));
    const float needed = std::bit_cast<float>(hn::ReduceMax(kInts, sizes)) / T::kLargest / layer_scale(part);
    const float least = given_[part] == 0 ? 1e-30F : 1;
    // Rounded up. What is not finite stays so, by its factor.
    const float factor =
        std::isfinite(needed)
            ? std::bit_cast<float>(round_up(std::bit_cast<uint32_t>(std::max(needed, least)), 1U << 16))
            : NAN;
    factors(part, position)[position % kPageTokens] = hwy::BF16FromF32(factor);
    const Floats divisor = splat(factor * layer_scale(part));
    for (int i = 0; i < count; i += kLanes) store(hn::Div(load(elements + i), divisor), elements + i);
  }

  KvShape shape_;
  Strided memory_;
  std::span<const int32_t> pages_;
  int first_position_;
  float given_[2];
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
