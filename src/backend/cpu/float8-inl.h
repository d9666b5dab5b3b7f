// 8-bit floating point.

// Included once for each instruction set.
#if defined(KRAIT_FLOAT8_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_FLOAT8_INL_H
#undef KRAIT_FLOAT8_INL_H
#else
#define KRAIT_FLOAT8_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

// A code stands for its usual value times kUnit. That gives both kinds float16's exponent bias, so that
// widening is a shift and the processor's own conversion. Only finite codes are written or read.
template <int kFractionBits>
struct Float8 {
  static constexpr float kUnit = kFractionBits == 3 ? 1.0F / 256 : 1;
  static constexpr float kLargest = (kFractionBits == 3 ? 448 : 57344) * kUnit;

  int8_t code;
};

using E4M3 = Float8<3>;
using E5M2 = Float8<2>;

template <int kFractionBits>
HWY_INLINE Floats load(const Float8<kFractionBits>* from) {
  const hn::Rebind<int16_t, FloatTag> words;
  const auto codes = hn::PromoteTo(words, hn::LoadU(hn::Rebind<int8_t, FloatTag>(), &from->code));
  auto bits = hn::ShiftLeft<10 - kFractionBits>(codes);
  // A copy of the sign lies where float16 has its fifth exponent bit.
  if constexpr (kFractionBits == 3) bits = hn::And(bits, hn::Set(words, ~0x4000));
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
}

// Rounds to nearest, ties to even. No value may round past kLargest.
template <int kFractionBits>
HWY_INLINE void store(Floats values, Float8<kFractionBits>* to) {
  constexpr int kLeastExponent = 127 - 14;  // of a normal code, as float32 biases it
  const Floats size = hn::Abs(values);
  const Ints exponent = hn::Max(hn::ShiftRight<23>(hn::BitCast(kInts, size)), hn::Set(kInts, kLeastExponent));
  // Adding a power of two whose last bit is one step of the codes leaves the number of steps.
  const Ints large = hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(kInts, 23 - kFractionBits)));
  const Ints steps = hn::Sub(hn::BitCast(kInts, hn::Add(size, hn::BitCast(kFloats, large))), large);
  const Ints binade = hn::ShiftLeft<kFractionBits>(hn::Sub(exponent, hn::Set(kInts, kLeastExponent)));
  const Ints sign = hn::ShiftLeft<7>(hn::BroadcastSignBit(hn::BitCast(kInts, values)));
  const hn::Rebind<int8_t, FloatTag> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::Or(sign, hn::Add(binade, steps))), bytes, &to->code);
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
