// Sums of products of small integer weights with inputs that are quantized to int8.

// Included once for each instruction set.
#if defined(KRAIT_INTEGER_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_INTEGER_DOT_INL_H
#undef KRAIT_INTEGER_DOT_INL_H
#else
#define KRAIT_INTEGER_DOT_INL_H
#endif

#include "backend/cpu/packed_layout.h"
#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// x86 multiplies unsigned bytes by signed ones: with VNNI into 32 bits, and before it into 16.
inline constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
inline constexpr bool kHasOnlyPairs = HWY_ARCH_X86 && !kHasVnni;

// One group of one input row, in as many parts as the weights have scales for.
template <int kParts>
struct QuantizedGroup {
  int8_t codes[kGroupSize];
  float scale;
  int32_t starts[kParts];  // a sum's first value, which cancels the bias that makes the weights unsigned
  float
      sums[kParts];  // of the inputs as they were rounded, so that an offset and its codes see the same ones
};

// How weights meet the processor's instructions. Narrow ones come as unsigned codes, and the product of a
// part with them fits two 16-bit sums: 32 / 2 * 16 * 127 and 16 / 2 * 32 * 127 are below 2^15. Wide ones are
// any int8.
template <bool kWide>
struct IntegerDot {
  static constexpr bool kShortSums = !kWide && kHasOnlyPairs;
  static constexpr int kWideBias = kHasVnni ? 128 : 0;

  // From the sums of a part's inputs 0, 1, 4, 5... and of the others.
  static int32_t start(int bias, int first_sum, int second_sum) {
    if constexpr (kShortSums) return (-bias * first_sum & 0xFFFF) | -bias * second_sum << 16;
    return -bias * (first_sum + second_sum);
  }

  static HWY_INLINE Ints add(Bytes weights, Ints input_quad, Ints sum) {
    const auto inputs = hn::BitCast(SignedByteTag(), input_quad);
    const auto signed_weights = hn::BitCast(SignedByteTag(), weights);
    if constexpr (kHasVnni) {
      return hn::SumOfMulQuadAccumulate(kInts, weights, inputs, sum);
    } else if constexpr (kShortSums) {
      return hn::BitCast(
          kInts, hn::Add(hn::BitCast(kShorts, sum), hn::SatWidenMulPairwiseAdd(kShorts, weights, inputs)));
    } else if constexpr (kHasOnlyPairs) {
      // A bias of 128 would saturate the pairs, so the weights' signs move to the inputs.
      const auto pairs =
          hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, hn::Abs(signed_weights)),
                                     hn::IfNegativeThenNegOrUndefIfZero(signed_weights, inputs));
      return hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kShorts, 1)));
    } else {
      return hn::SumOfMulQuadAccumulate(kInts, signed_weights, inputs, sum);
    }
  }

  static HWY_INLINE Floats finish(Ints sum) {
    if constexpr (kShortSums)
      sum = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::Set(kShorts, 1));
    return hn::ConvertTo(kFloats, sum);
  }
};

// For weights that come with kBias added.
template <bool kWide, int kParts, int kBias>
void quantize_row(const float* values, int groups, std::byte* first, size_t stride) {
  // Sums of the second pair of each quad go to the high half of a lane.
  const Ints places = hn::ShiftLeft<3>(hn::And(hn::Iota(kInts, 0), hn::Set(kInts, 2)));
  for (; groups > 0; --groups, values += kGroupSize, first += stride) {
    auto& group = *reinterpret_cast<QuantizedGroup<kParts>*>(first);
    // Compared as integers, a NaN is the largest magnitude, and reaches the output through the scale.
    Ints magnitudes = hn::Zero(kInts);
    for (int i = 0; i < kGroupSize; i += kLanes)
      magnitudes = hn::Max(magnitudes, hn::BitCast(kInts, hn::Abs(load(values + i))));
    const auto largest = std::bit_cast<float>(hn::ReduceMax(kInts, magnitudes));
    const Floats factor = splat(127 / std::max(largest, 1e-30F));
    group.scale = largest * (1.0F / 127);
    for (int part = 0, i = 0; part < kParts; ++part) {
      Ints sums = hn::Zero(kInts);
      for (; i < (part + 1) * kGroupSize / kParts; i += kLanes) {
        const hn::Rebind<int8_t, IntTag> narrow;
        const Ints codes = hn::NearestInt(hn::Mul(load(values + i), factor));
        hn::StoreU(hn::DemoteTo(narrow, codes), narrow, group.codes + i);
        sums = hn::Add(sums, hn::Shl(codes, places));
      }
      const int64_t both = hn::ReduceSum(kInts, sums);
      const auto first_sum = static_cast<int16_t>(both);
      const auto second_sum = static_cast<int16_t>((both - first_sum) >> 16);
      group.starts[part] = IntegerDot<kWide>::start(kBias, first_sum, second_sum);
      group.sums[part] = static_cast<float>(first_sum + second_sum) * group.scale;
    }
  }
}

// Adds one group of weights times inputs[kRows] to sums[kRows][kPanelWidth], for kVectors vectors of outputs
// from `column` on. The sums stay in memory, which leaves the registers to the integers.
template <bool kWide, int kRows, int kVectors, class Weights, int kParts>
HWY_INLINE void add_group(const Weights& weights, int column, const QuantizedGroup<kParts>* inputs,
                          float* HWY_RESTRICT sums) {
  using Dot = IntegerDot<kWide>;
  constexpr int kQuads = kQuadsPerGroup / kParts;
  HWY_UNROLL(2)
  for (int part = 0; part < kParts; ++part) {
    Ints totals[kRows][kVectors];
    HWY_UNROLL(16)
    for (int i = 0; i < kRows * kVectors; ++i)
      totals[i / kVectors][i % kVectors] = hn::Set(kInts, inputs[i / kVectors].starts[part]);
    HWY_UNROLL(8)
    for (int i = 0; i < kQuads; ++i) {
      const int quad = part * kQuads + i;
      Bytes quads[kVectors];
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) quads[v] = weights.quad(quad, column + v * kLanes);
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        const Ints input = splat_bits(inputs[row].codes + quad * kQuad);
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v)
          totals[row][v] = settled(Dot::add(quads[v], input, totals[row][v]));
      }
    }
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      const Floats factors = weights.factors(part, column + v * kLanes);
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        float* place = sums + row * kPanelWidth + column + v * kLanes;
        Floats sum =
            hn::MulAdd(Dot::finish(totals[row][v]), hn::Mul(factors, splat(inputs[row].scale)), load(place));
        if constexpr (Weights::kOffsets)
          sum = hn::MulAdd(weights.offsets(part, column + v * kLanes), splat(inputs[row].sums[part]), sum);
        store(sum, place);
      }
    }
  }
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
