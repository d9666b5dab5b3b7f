// The floating-point matrix product under plain weights, attention and the recurrence.

// Included once for each instruction set.
#if defined(KRAIT_PANEL_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_PANEL_PRODUCT_INL_H
#undef KRAIT_PANEL_PRODUCT_INL_H
#else
#define KRAIT_PANEL_PRODUCT_INL_H
#endif

#include <algorithm>
#include <bit>

#include "backend/cpu/packed_layout.h"
#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// Element (row, k) is data[row * row_stride + k * depth_stride]. Against a panel of BF16Pair, each float's
// bits are a pair too.
struct LeftOperand {
  const float* data;
  size_t row_stride;
  size_t depth_stride = 1;
};

// [rows][kPanelWidth] floats. A product adds to `keep` times what they hold; with 0 it does not read them.
struct PanelSums {
  float* data;
  size_t row_stride;
  float keep = 0;

  // Moves a tile, from `column` on, into registers and back.
  template <int kRows, int kVectors>
  HWY_INLINE void open(int column, Floats (&sums)[kRows][kVectors]) const {
    HWY_UNROLL(16)
    for (int i = 0; i < kRows * kVectors; ++i) {
      const float* old = data + i / kVectors * row_stride + column + i % kVectors * kLanes;
      sums[i / kVectors][i % kVectors] = keep == 0 ? splat(0) : hn::Mul(load(old), splat(keep));
    }
  }

  template <int kRows, int kVectors>
  HWY_INLINE void close(int column, const Floats (&sums)[kRows][kVectors]) const {
    HWY_UNROLL(16)
    for (int i = 0; i < kRows * kVectors; ++i) {
      store(sums[i / kVectors][i % kVectors],
            data + i / kVectors * row_stride + column + i % kVectors * kLanes);
    }
  }
};

inline constexpr int kTileRows = kHas32Registers ? 8 : 6;

// How many of a panel's vectors a tile of `rows` can take at once with `registers` for its sums.
constexpr int tile_vectors(int rows, int registers) {
  return std::min(kPanelVectors, static_cast<int>(std::bit_floor(static_cast<unsigned>(registers / rows))));
}

template <class T>
HWY_INLINE Floats load_panel_vector(const T* from) {
  if constexpr (hwy::IsSame<T, BF16Pair>()) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
    return hn::BitCast(kFloats, hn::LoadU(halves, from->values));
  } else {
    return load(from);
  }
}

template <class T>
HWY_INLINE Floats multiply_add(Floats left, Floats right, Floats sum) {
  if constexpr (hwy::IsSame<T, BF16Pair>()) {
    static_assert(sizeof(T) != 0 && HWY_NATIVE_DOT_BF16, "only the native instruction leaves `unused` alone");
    const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
    Floats unused = sum;
    return hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(halves, left), hn::BitCast(halves, right), sum,
                                         unused);
  } else {
    return hn::MulAdd(left, right, sum);
  }
}

// sums += one column of the left operand times one row of a panel.
template <class T = float, int kRows, int kVectors>
HWY_INLINE void add_outer_vectors(const float* left, size_t row_stride, const Floats (&right)[kVectors],
                                  Floats (&sums)[kRows][kVectors]) {
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    const Floats factor = hn::BitCast(kFloats, splat_bits(left + row * row_stride));
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sums[row][v] = multiply_add<T>(factor, right[v], sums[row][v]);
  }
}

template <int kRows, int kVectors, class T>
HWY_INLINE void add_outer_product(const float* left, size_t row_stride, const T* panel_row,
                                  Floats (&sums)[kRows][kVectors]) {
  Floats right[kVectors];
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) right[v] = load_panel_vector(panel_row + v * kLanes);
  add_outer_vectors<T>(left, row_stride, right, sums);
}

// out = keep * out + left[rows][depth] * panel[depth][kPanelWidth]. Every sum runs in order of depth, so a
// row's result does not depend on the rows beside it. Meanwhile it fetches `next`, a panel of the same size.
template <class T>
HWY_NOINLINE void panel_product(LeftOperand left, int rows, const T* panel, int depth, PanelSums out,
                                const T* next) {
  for (; rows > 0; rows -= kTileRows) {
    with_constant<kTileRows>(std::min(rows, kTileRows), [&]<int kRows>() KRAIT_INLINE_LAMBDA {
      constexpr int kVectors = tile_vectors(kRows, 2 * kTileRows);
      constexpr int kColumns = kVectors * kLanes;
      for (int column = 0; column < kPanelWidth; column += kColumns) {
        Floats sums[kRows][kVectors];
        out.open(column, sums);
        // Each sweep fetches its share, so that the memory bus is busy during all.
        for (int k = 0; k < depth; ++k, next += kColumns) {
          HWY_UNROLL(2)
          for (size_t i = 0; i < kColumns; i += kCacheLine / sizeof(T)) prefetch(next + i);
          add_outer_product(left.data + k * left.depth_stride, left.row_stride,
                            panel + k * kPanelWidth + column, sums);
        }
        out.close(column, sums);
      }
    });
    next = panel;
    left.data += kTileRows * left.row_stride;
    out.data += kTileRows * out.row_stride;
  }
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
