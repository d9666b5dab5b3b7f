// Products of int8 and int4 weights with inputs quantized to int8.

// Included once for each instruction set.
#if defined(KRAIT_QUANTIZED_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_QUANTIZED_PRODUCT_INL_H
#undef KRAIT_QUANTIZED_PRODUCT_INL_H
#else
#define KRAIT_QUANTIZED_PRODUCT_INL_H
#endif

#include "backend/cpu/packed_layout.h"
#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

using ByteTag = hn::Repartition<uint8_t, FloatTag>;
using SignedByteTag = hn::Repartition<int8_t, FloatTag>;
using ShortTag = hn::Repartition<int16_t, FloatTag>;
using Bytes = hn::Vec<ByteTag>;

// x86 multiplies unsigned bytes by signed ones: with VNNI into 32 bits, and before it into 16.
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
inline constexpr bool kHasOnlyPairs = HWY_ARCH_X86 && !kHasVnni;
inline constexpr int kQuantizedTileRows = kHas32Registers && !kHasOnlyPairs ? 6 : 4;

// One group of one input row.
struct QuantizedGroup {
  int8_t codes[kGroupSize];
  float scale;
  int32_t start;  // a sum's first value, which cancels the offset that makes the weights unsigned
};

// How one kind of block meets the processor's instructions.
template <class Block>
struct IntegerDot {
  static constexpr bool kNibbles = std::is_base_of_v<Int4Codes, Block>;
  static constexpr int kOffset = kNibbles ? -Int4Codes::kLeast : (kHasVnni ? 128 : 0);
  // A group of nibbles cannot overflow two 16-bit sums: 16 * 15 * 127 < 2^15, also with the offset's share.
  static constexpr bool kShortSums = kNibbles && kHasOnlyPairs;

  static int32_t start(int32_t input_sum) { return -kOffset * input_sum & (kShortSums ? 0xFFFF : -1); }

  static HWY_INLINE Bytes load_quad(const Block& block, int quad, int row) {
    const ByteTag bytes;
    if constexpr (kNibbles) {
      const auto both = hn::BitCast(ShortTag(), hn::Load(bytes, block.codes[quad / 2][row]));
      return hn::And(hn::BitCast(bytes, quad % 2 == 0 ? both : hn::ShiftRight<4>(both)), hn::Set(bytes, 15));
    } else {
      return hn::Xor(hn::BitCast(bytes, hn::Load(SignedByteTag(), block.codes[quad][row])),
                     hn::Set(bytes, kOffset));
    }
  }

  static HWY_INLINE Ints add(Bytes weights, Ints input_quad, Ints sum) {
    const ShortTag shorts;
    const auto inputs = hn::BitCast(SignedByteTag(), input_quad);
    const auto signed_weights = hn::BitCast(SignedByteTag(), weights);
    if constexpr (kHasVnni) {
      return hn::SumOfMulQuadAccumulate(kInts, weights, inputs, sum);
    } else if constexpr (kShortSums) {
      return hn::BitCast(
          kInts, hn::Add(hn::BitCast(shorts, sum), hn::SatWidenMulPairwiseAdd(shorts, weights, inputs)));
    } else if constexpr (kHasOnlyPairs) {
      // An offset of 128 would saturate the pairs, so the weights' signs move to the inputs.
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(shorts, hn::BitCast(ByteTag(), hn::Abs(signed_weights)),
                                     hn::IfNegativeThenNegOrUndefIfZero(signed_weights, inputs));
      return hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(shorts, 1)));
    } else {
      return hn::SumOfMulQuadAccumulate(kInts, signed_weights, inputs, sum);
    }
  }

  static HWY_INLINE Floats finish(Ints sum) {
    const ShortTag shorts;
    if constexpr (kShortSums)
      sum = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(shorts, sum), hn::Set(shorts, 1));
    return hn::ConvertTo(kFloats, sum);
  }
};

// Returns the sum of the codes.
template <class Block>
HWY_INLINE int quantize_group(const float* values, QuantizedGroup& group) {
  // Compared as integers, a NaN is the largest magnitude, and reaches the output through the scale.
  Ints magnitudes = hn::Zero(kInts);
  for (int i = 0; i < kGroupSize; i += kLanes) {
    magnitudes = hn::Max(magnitudes, hn::BitCast(kInts, hn::Abs(load(values + i))));
  }
  const auto largest = std::bit_cast<float>(hn::ReduceMax(kInts, magnitudes));
  const Floats factor = splat(127 / std::max(largest, 1e-30F));
  const hn::Rebind<int8_t, IntTag> narrow;
  Ints sum = hn::Zero(kInts);
  for (int i = 0; i < kGroupSize; i += kLanes) {
    const Ints codes = hn::NearestInt(hn::Mul(load(values + i), factor));
    hn::StoreU(hn::DemoteTo(narrow, codes), narrow, group.codes + i);
    sum = hn::Add(sum, codes);
  }
  group.scale = largest * (1.0F / 127);
  const auto total = static_cast<int16_t>(hn::ReduceSum(kInts, sum));
  group.start = IntegerDot<Block>::start(total);
  return total;
}

// sums += one block times inputs[kRows], for kVectors vectors of the block's outputs from `column` on.
template <int kRows, int kVectors, class Block, class Factor, class Group>
HWY_INLINE void add_block(const Block& block, const Factor* factors, int column, const Group* inputs,
                          Floats (&sums)[kRows][kVectors]) {
  using Dot = IntegerDot<Block>;
  Ints totals[kRows][kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kRows * kVectors; ++i)
    totals[i / kVectors][i % kVectors] = hn::Set(kInts, inputs[i / kVectors].start);
  HWY_UNROLL(8)
  for (int quad = 0; quad < kQuadsPerGroup; ++quad) {
    Bytes weights[kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) weights[v] = Dot::load_quad(block, quad, column + v * kLanes);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Ints input = splat_bits(inputs[row].codes + quad * kQuad);
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v)
        totals[row][v] = settled(Dot::add(weights[v], input, totals[row][v]));
    }
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) {
    const Floats scales = load(factors + column + v * kLanes);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      sums[row][v] =
          hn::MulAdd(Dot::finish(totals[row][v]), hn::Mul(scales, splat(inputs[row].scale)), sums[row][v]);
    }
  }
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
