// The formats that multiply a quantized checkpoint's own codes and scales by float32 inputs.

// Included once for each instruction set.
#if defined(KRAIT_SCALED_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_SCALED_PRODUCT_INL_H
#undef KRAIT_SCALED_PRODUCT_INL_H
#else
#define KRAIT_SCALED_PRODUCT_INL_H
#endif

#include "backend/cpu/panel_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// Their add() takes a span's header in the place of a part, and is told whether that has offsets.
template <class Format>
concept ScaledFormat =
    std::is_same_v<typename Format::Unit, FP8Codes> || std::is_same_v<typename Format::Unit, Int4Codes>;

// sums += factors * (the sum of what `add_codes` adds to a tile of zeros)
template <int kRows, int kVectors, class AddCodes>
HWY_INLINE void add_scaled(const float* factors, Floats (&sums)[kRows][kVectors], const AddCodes& add_codes) {
  Floats totals[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) totals[i / kVectors][i % kVectors] = splat(0);
  add_codes(totals);
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i) {
    Floats& sum = sums[i / kVectors][i % kVectors];
    sum = hn::MulAdd(totals[i / kVectors][i % kVectors], load(factors + i % kVectors * kLanes), sum);
  }
}

struct FP8Format {
  static constexpr int kRows = kTileRows;
  static constexpr int kUnitsPerGroup = 1;

  using Unit = FP8Codes;
  using InputGroup = float[kGroupSize];

  // E4M3's bits, moved to their places in a float16, are the number over 256. The inputs make up for that.
  static void store_group(const float* values, InputGroup& group) { scale(values, 256, kGroupSize, group); }

  template <int kTile, int kVectors>
  static HWY_INLINE void add(const Unit& unit, const SpanHeader* header, bool /*offsets*/, int column,
                             const InputGroup* inputs, Floats (&sums)[kTile][kVectors]) {
    const hn::Repartition<hwy::float16_t, FloatTag> halves;
    add_scaled(header->factors + column, sums, [&](auto& totals) KRAIT_INLINE_LAMBDA {
      HWY_UNROLL(2)
      for (int k = 0; k < kGroupSize; ++k) {
        Floats codes[kVectors];
        HWY_UNROLL(2)
        for (int v = 0; v < kVectors; v += 2) {
          const auto* bytes = reinterpret_cast<const int8_t*>(&unit.codes[k][column + v * kLanes]);
          const auto wide = hn::PromoteTo(kShorts, hn::Load(hn::Rebind<int8_t, ShortTag>(), bytes));
          const auto both = hn::BitCast(halves, hn::AndNot(hn::Set(kShorts, 0x4000), hn::ShiftLeft<7>(wide)));
          codes[v] = hn::PromoteLowerTo(kFloats, both);
          codes[v + 1] = hn::PromoteUpperTo(kFloats, both);
        }
        add_outer_vectors(&inputs[0][k], kGroupSize, codes, totals);
      }
    });
  }
};

// Serves the exact mode and a few small matrices, so it has few sizes of tile to compile.
struct ScaledInt4Format {
  static constexpr int kRows = 3;
  static constexpr int kUnitsPerGroup = 1;

  using Unit = Int4Codes;
  struct InputGroup {
    float values[kGroupSize];
    float sum;
  };

  static void store_group(const float* values, InputGroup& group) {
    std::copy_n(values, kGroupSize, group.values);
    Floats sum = splat(0);
    for (int i = 0; i < kGroupSize; i += kLanes) sum = hn::Add(sum, load(values + i));
    group.sum = sum_of(sum);
  }

  template <int kTile, int kVectors>
  static HWY_INLINE void add(const Unit& unit, const SpanHeader* header, bool offsets, int column,
                             const InputGroup* inputs, Floats (&sums)[kTile][kVectors]) {
    add_scaled(header->factors + column, sums, [&](auto& totals) KRAIT_INLINE_LAMBDA {
      for (int word = 0; word < kQuadsPerGroup / 2; ++word) {
        const auto* words = reinterpret_cast<const int32_t*>(unit.codes[word][column]);
        HWY_UNROLL(8)
        for (int i = 0; i < 2 * kQuad; ++i) {
          Floats codes[kVectors];
          HWY_UNROLL(4)
          for (int v = 0; v < kVectors; ++v) {
            const Ints shifted =
                hn::ShiftRightSame(hn::Load(kInts, words + v * kLanes), i % kQuad * 8 + i / kQuad * 4);
            codes[v] =
                hn::Add(hn::ConvertTo(kFloats, hn::And(shifted, hn::Set(kInts, 15))), splat(Unit::kLeast));
          }
          add_outer_vectors(&inputs->values[word * 2 * kQuad + i], sizeof(InputGroup) / sizeof(float), codes,
                            totals);
        }
      }
    });
    // An offset adds itself times the sum of the group's inputs.
    if (offsets)
      add_outer_product(&inputs->sum, sizeof(InputGroup) / sizeof(float), header->offsets + column, sums);
  }
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
