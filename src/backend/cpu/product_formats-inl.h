// What a linear product needs to know of each format of weights.

// Included once for each instruction set.
#if defined(KRAIT_PRODUCT_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_PRODUCT_FORMATS_INL_H
#undef KRAIT_PRODUCT_FORMATS_INL_H
#else
#define KRAIT_PRODUCT_FORMATS_INL_H
#endif

#include "backend/cpu/panel_product-inl.h"
#include "backend/cpu/quantized_product-inl.h"
#include "backend/cpu/scaled_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// A format says how a tile of up to kRows input rows is stored, and multiplies it by one Unit of a panel.
template <class T>
struct PlainFormat {
  static constexpr int kRows = kTileRows;
  static constexpr int kDepth = 16 / sizeof(T);  // of a unit
  static constexpr bool kPairs = hwy::IsSame<T, BF16Pair>();
  static constexpr int kGroupDepth = kPairs ? kGroupSize / 2 : kGroupSize;
  static constexpr int kUnitsPerGroup = kGroupDepth / kDepth;

  using Unit = T[kDepth][kPanelWidth];
  using InputGroup = float[kGroupDepth];

  static void store_group(const float* values, InputGroup& group) {
    auto* to = reinterpret_cast<hwy::If<kPairs, hwy::bfloat16_t, float>*>(group);
    for (int i = 0; i < kGroupSize; i += kLanes) store(load(values + i), to + i);
  }

  template <class Sums>
  static HWY_INLINE void add(const Unit& unit, int part, int column, const InputGroup* inputs, Sums& sums) {
    HWY_UNROLL(4)
    for (int k = 0; k < kDepth; ++k)
      add_outer_product(&inputs[0][part * kDepth + k], kGroupDepth, unit[k] + column, sums);
  }
};

template <class Block>
struct QuantizedFormat {
  static constexpr int kRows = kQuantizedTileRows;
  static constexpr int kUnitsPerGroup = 1;

  using Unit = Block;
  using InputGroup = QuantizedGroup;

  static void store_group(const float* values, InputGroup& group) { quantize_group<Block>(values, group); }

  template <class Sums>
  static HWY_INLINE void add(const Unit& unit, int /*part*/, int column, const InputGroup* inputs,
                             Sums& sums) {
    add_block(unit, unit.scales, column, inputs, sums);
  }
};

// Calls body.operator()<Format>() with the format that multiplies such weights.
template <class Body>
void with_format(WeightFormat format, const Body& body) {
  switch (format) {
    case WeightFormat::kF32:
      return body.template operator()<PlainFormat<float>>();
    case WeightFormat::kF16:
      return body.template operator()<PlainFormat<hwy::float16_t>>();
    case WeightFormat::kBF16Dot:  // pack() leaves this format only where the instruction exists
#if HWY_NATIVE_DOT_BF16
      return body.template operator()<PlainFormat<BF16Pair>>();
#endif
    case WeightFormat::kBF16:
      return body.template operator()<PlainFormat<hwy::bfloat16_t>>();
    case WeightFormat::kInt8:
      return body.template operator()<QuantizedFormat<Int8Block>>();
    case WeightFormat::kInt4:
    case WeightFormat::kInt4Refined:
      return body.template operator()<QuantizedFormat<Int4Block>>();
    case WeightFormat::kScaledFP8:
      return body.template operator()<FP8Format>();
    case WeightFormat::kScaledInt4:
      return body.template operator()<ScaledInt4Format>();
    case WeightFormat::kScaledInt4Dot:
      return body.template operator()<ScaledInt4DotFormat>();
  }
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
