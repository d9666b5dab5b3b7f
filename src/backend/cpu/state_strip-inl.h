// How kPanelWidth value columns of a recurrent state are stored: [key_dim][kPanelWidth] elements and a scale.

// Included once for each instruction set.
#if defined(KRAIT_STATE_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_STATE_STRIP_INL_H
#undef KRAIT_STATE_STRIP_INL_H
#else
#define KRAIT_STATE_STRIP_INL_H
#endif

#include "backend/cpu/simd-inl.h"
#include "base/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// Calls body.operator()<T>() with the type of a state's elements.
template <class Body>
HWY_INLINE void with_state_element(DType type, const Body& body) {
  if (type == DType::kF32) return body.template operator()<float>();
  if (type == DType::kF16) return body.template operator()<hwy::float16_t>();
  body.template operator()<hwy::bfloat16_t>();
}

// The rows of a strip that share one call of draw_noise. Four vectors of draws hide the multiplier's latency.
inline constexpr int kNoiseVectors = 4;
inline constexpr int kDrawsPerRow = kPanelWidth / NoiseSite::kValuesPerDraw;
inline constexpr int kNoiseRows = kNoiseVectors * (kLanes / 2) / kDrawsPerRow;

// out[kNoiseRows][kPanelWidth] = site.noise(first_row + r, first_column + c). Each Philox word has a 64-bit
// lane to itself, where one multiplication gives both halves of a product; the lane's upper half is ignored.
HWY_INLINE void draw_noise(const NoiseSite& site, int first_row, int first_column, uint16_t* out) {
  const hn::Repartition<uint64_t, FloatTag> wide;
  const hn::RebindToUnsigned<FloatTag> words;
  using Words = hn::Vec<decltype(words)>;
  const auto same = [&](uint32_t word) KRAIT_INLINE_LAMBDA { return hn::Set(words, word); };
  const PhiloxWords first = site.counter(first_row, first_column);
  Words counters[kNoiseVectors][4];
  HWY_UNROLL(4)
  for (int v = 0; v < kNoiseVectors; ++v) {
    static_assert(kDrawsPerRow == 4);
    const Words draws = hn::BitCast(words, hn::Iota(wide, v * kLanes / 2));
    counters[v][0] = hn::Add(same(first[0]), hn::And(draws, same(3)));
    counters[v][1] = hn::Add(same(first[1]), hn::ShiftRight<2>(draws));
    counters[v][2] = same(first[2]);
    counters[v][3] = same(first[3]);
  }
  Words keys[] = {same(static_cast<uint32_t>(NoiseSite::kSeed)), same(NoiseSite::kSeed >> 32)};
  for (int round = 0; round < site.rounds; ++round) {
    HWY_UNROLL(4)
    for (auto& c : counters) {
      const Words first_product = hn::BitCast(words, hn::MulEven(c[0], same(kPhiloxMultiplier0)));
      const Words second_product = hn::BitCast(words, hn::MulEven(c[2], same(kPhiloxMultiplier1)));
      c[0] = hn::Xor3(hn::DupOdd(second_product), c[1], keys[0]);
      c[1] = second_product;
      c[2] = hn::Xor3(hn::DupOdd(first_product), c[3], keys[1]);
      c[3] = first_product;
    }
    keys[0] = hn::Add(keys[0], same(kPhiloxKeyStep0));
    keys[1] = hn::Add(keys[1], same(kPhiloxKeyStep1));
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kNoiseVectors; ++v) {
    const auto low = hn::BitCast(wide, hn::InterleaveEven(words, counters[v][0], counters[v][1]));
    const auto high = hn::BitCast(wide, hn::InterleaveEven(words, counters[v][2], counters[v][3]));
    const hn::Repartition<uint16_t, FloatTag> halves;
    hn::StoreU(hn::BitCast(halves, hn::InterleaveWholeLower(wide, low, high)), halves, out + 4 * v * kLanes);
    hn::StoreU(hn::BitCast(halves, hn::InterleaveWholeUpper(wide, low, high)), halves,
               out + (4 * v + 2) * kLanes);
  }
}

// The vector form of the function in base/rounding.h.
template <DType kType>
HWY_INLINE Floats round_stochastically(Floats values, const uint16_t* noise) {
  constexpr NarrowFloat kNarrow = narrow_float(kType);
  const Floats sizes = hn::Abs(values);
  const Ints added = hn::ShiftRight<16 - kNarrow.cut_bits>(
      hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint16_t, FloatTag>(), noise)));
  const Floats lift =
      hn::IfThenElseZero(hn::Lt(sizes, splat(kNarrow.least_normal)), splat(kNarrow.least_normal));
  const Ints bits = hn::Add(hn::BitCast(kInts, hn::Add(sizes, lift)), added);
  const Floats rounded =
      hn::Sub(hn::BitCast(kFloats, hn::And(bits, hn::Set(kInts, -(1 << kNarrow.cut_bits)))), lift);
  return hn::IfThenElse(hn::Le(sizes, splat(kNarrow.largest)), hn::CopySignToAbs(rounded, values), values);
}

// An element is its stored value times the scale. That is 1, unless a finite element outgrows the type: then
// it is the power of two that makes room.
template <class T>
struct StateStrip {
  static constexpr DType kType = hwy::IsSame<T, hwy::float16_t>() ? DType::kF16 : DType::kBF16;

  T* elements;
  float* scale;
  int rows;

  // `out` is [rows][kPanelWidth], and may be the elements themselves. Row k is also multiplied by factors[k].
  HWY_INLINE void read(float* out, const float* factors = nullptr) const {
    for (int row = 0; row < rows; ++row) {
      const Floats factor = splat(*scale * (factors != nullptr ? factors[row] : 1));
      for (int i = row * kPanelWidth; i < (row + 1) * kPanelWidth; i += kLanes)
        store(hn::Mul(load(elements + i), factor), out + i);
    }
  }

  HWY_NOINLINE void write(const float* values, const NoiseSite& site, int first_column) const {
    if constexpr (hwy::IsSame<T, float>()) {
      *scale = 1;
      if (values != elements) std::copy_n(values, rows * kPanelWidth, elements);
    } else {
      *scale = scale_for(values);
      const Floats inverse = splat(1 / *scale);
      HWY_ALIGN_MAX uint16_t noise[kNoiseRows * kPanelWidth];
      std::ranges::fill(noise, NoiseSite::kNearest);
      T* out = elements;
      for (int row = 0; row < rows; row += kNoiseRows) {
        if (site.rounds > 0) draw_noise(site, row, first_column, noise);
        const int count = std::min(kNoiseRows, rows - row) * kPanelWidth;
        for (int i = 0; i < count; i += kLanes, values += kLanes, out += kLanes)
          store(round_stochastically<kType>(hn::Mul(load(values), inverse), noise + i), out);
      }
    }
  }

 private:
  HWY_INLINE float scale_for(const float* values) const {
    Ints largest = hn::Zero(kInts);  // as integers, whose maximum has the shorter latency
    for (int i = 0; i < rows * kPanelWidth; i += kLanes) {
      const Floats sizes = hn::Abs(load(values + i));
      largest =
          hn::Max(largest, hn::BitCast(kInts, hn::IfThenElseZero(hn::Lt(sizes, splat(INFINITY)), sizes)));
    }
    const auto size = std::bit_cast<float>(hn::ReduceMax(kInts, largest));
    float power = 1;
    while (size / power > narrow_float(kType).largest) power *= 2;
    return power;
  }
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
