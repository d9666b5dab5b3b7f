// Vector types, and arithmetic on arrays of floats of any length.

// Included once for each instruction set.
#if defined(KRAIT_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_SIMD_INL_H
#undef KRAIT_SIMD_INL_H
#else
#define KRAIT_SIMD_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "ops/rows.h"

// For the body of a loop: compiled for the instruction set at hand, and never left as a call.
#define KRAIT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using ShortTag = hn::Repartition<int16_t, FloatTag>;
using ByteTag = hn::Repartition<uint8_t, FloatTag>;
using SignedByteTag = hn::Repartition<int8_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Bytes = hn::Vec<ByteTag>;

inline constexpr FloatTag kFloats;
inline constexpr IntTag kInts;
inline constexpr ShortTag kShorts;
inline constexpr ByteTag kBytes;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
inline constexpr int kPanelVectors = kPanelWidth / kLanes;
inline constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16;
inline constexpr int kCacheLine = 64;
// Bytes by which a stream of weights is fetched into L1 ahead of its use, as measured on Zen 5 and on Zen 3.
inline constexpr size_t kLookahead = kLanes == 16 ? 4096 : 1024;

// Into L2. A loop that computes between its loads keeps too few of them in flight to fill the memory bus.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

HWY_INLINE void prefetch(const float* values, int count) {
  for (int i = 0; i < count; i += kCacheLine / sizeof(float)) prefetch(values + i);
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Floats lanes) { return hn::ReduceSum(kFloats, lanes); }

// Holds a running sum in one register. Otherwise compilers regroup a chain of integer additions into a
// tree, which does not fit AVX2's sixteen.
template <class Vector>
HWY_INLINE Vector settled(Vector sum) {
#if HWY_ARCH_X86
  if constexpr (!kHas32Registers || HWY_TARGET == HWY_AVX3) asm("" : "+v"(sum.raw));
#endif
  return sum;
}

// Four bytes of any type, in every lane.
HWY_INLINE Ints splat_bits(const void* bytes) {
  int32_t bits = 0;
  hwy::CopyBytes<sizeof bits>(bytes, &bits);
  return hn::Set(kInts, bits);
}

// Below AVX2, Highway's vector conversions of float16 turn infinity and NaN into finite numbers.
template <class T>
inline constexpr bool kConvertsByLane =
    hwy::IsSame<T, hwy::float16_t>() && HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2;

// One vector of float, float16 or bfloat16.
template <class T>
HWY_INLINE Floats load(const T* from) {
  if constexpr (hwy::IsSame<T, float>()) {
    return hn::LoadU(kFloats, from);
  } else if constexpr (kConvertsByLane<T>) {
    float lanes[kLanes];
    for (int i = 0; i < kLanes; ++i) lanes[i] = hwy::F32FromF16(from[i]);
    return hn::LoadU(kFloats, lanes);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, FloatTag>(), from));
  }
}

template <class T>
HWY_INLINE void store(Floats values, T* to) {
  if constexpr (hwy::IsSame<T, float>()) {
    hn::StoreU(values, kFloats, to);
  } else if constexpr (kConvertsByLane<T>) {
    for (int i = 0; i < kLanes; ++i) to[i] = hwy::F16FromF32(hn::ExtractLane(values, i));
  } else {
    const hn::Rebind<T, FloatTag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, to);
  }
}

// One vector's worth of any array, at a given index. A short one reads zeros past the array's end.
template <bool kShort>
struct Slice {
  int index;
  int count;

  HWY_INLINE Floats of(const float* array) const {
    return kShort ? hn::LoadN(kFloats, array + index, count) : load(array + index);
  }
  HWY_INLINE void set(float* array, Floats values) const {
    kShort ? hn::StoreN(values, kFloats, array + index, count) : store(values, array + index);
  }
};

template <class Body>
HWY_INLINE void for_slices(int length, const Body& body) {
  int index = 0;
  for (; index + kLanes <= length; index += kLanes) body(Slice<false>{index, kLanes});
  if (index < length) body(Slice<true>{index, length - index});
}

// Calls body.operator()<count>() for a count from 1 to kMost that is known only at run time.
template <int kMost, class Body>
HWY_INLINE void with_constant(int count, const Body& body) {
  if (count == kMost) {
    body.template operator()<kMost>();
  } else if constexpr (kMost > 1) {
    with_constant<kMost - 1>(count, body);
  }
}

HWY_INLINE Floats exponential(Floats x) { return hn::Exp(kFloats, x); }

HWY_INLINE Floats times_sigmoid(Floats value, Floats gate) {
  return hn::Div(value, hn::Add(splat(1), exponential(hn::Min(splat(80), hn::Neg(gate)))));
}

HWY_INLINE Floats silu(Floats x) { return times_sigmoid(x, x); }

HWY_INLINE float dot(const float* a, const float* b, int length) {
  Floats even = splat(0);
  Floats odd = splat(0);
  for_slices(length, [&](auto at) KRAIT_INLINE_LAMBDA {
    const Floats sum = hn::MulAdd(at.of(a), at.of(b), even);
    even = odd;  // two chains of additions, which take turns
    odd = sum;
  });
  return sum_of(hn::Add(even, odd));
}

HWY_INLINE void scale(const float* from, float factor, int length, float* to) {
  for_slices(length, [&](auto at) KRAIT_INLINE_LAMBDA { at.set(to, hn::Mul(at.of(from), splat(factor))); });
}

HWY_INLINE void normalize(const float* from, RmsNorm norm, int length, float* to) {
  if (norm.weight == nullptr) return scale(from, 1, length, to);
  const Floats factor =
      splat(1 / std::sqrt(dot(from, from, length) / static_cast<float>(length) + norm.epsilon));
  for_slices(length, [&](auto at)
                         HWY_ATTR { at.set(to, hn::Mul(hn::Mul(at.of(from), factor), at.of(norm.weight))); });
}

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
