// One group of a panel's integer weights, as add_group() reads it: where it is packed, or unpacked for many
// rows.

// Included once for each instruction set.
#if defined(KRAIT_PACKED_GROUP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KRAIT_PACKED_GROUP_INL_H
#undef KRAIT_PACKED_GROUP_INL_H
#else
#define KRAIT_PACKED_GROUP_INL_H
#endif

#include "backend/cpu/integer_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace krait::cpu::HWY_NAMESPACE {

template <BlockCoding kCoding>
class PackedGroup {
 public:
  static constexpr bool kOffsets = kCoding.offsets;
  static constexpr bool kWide = kCoding.tabled || kCoding.bits == 8;
  // Five bits are narrow only around their middle, and the offsets make up for the shift.
  static constexpr int kShift = kCoding.bits == 5 && kOffsets ? 16 : 0;
  static constexpr int kBias = kWide ? IntegerDot<true>::kWideBias : kCoding.zero() + kShift;

  HWY_INLINE PackedGroup(const PanelLayout& layout, const std::byte* panel, int group)
      : type_(layout.blocks) {
    const GroupPlace place(kCoding, group,
                           kCoding.scales == ScaleType::kF32 ? layout.span_groups : kSpanGroups);
    span_ = panel + place.span;
    codes_ = panel + place.codes;
    // Otherwise GCC keeps the offset of every load apart, on the stack.
    asm("" : "+r"(span_), "+r"(codes_));
  }

  const std::byte* codes() const { return codes_; }

  HWY_INLINE Bytes quad(int index, int row) const {
    Bytes codes = field<low_field(kCoding.bits)>(index, row);
    if constexpr (high_field(kCoding.bits).width > 0)
      codes = hn::Or(codes, field<high_field(kCoding.bits)>(index, row));
    const Bytes bias = hn::Set(kBytes, kBias);
    if constexpr (kCoding.tabled) {
      const auto* values = reinterpret_cast<const uint8_t*>(type_->values.data());
      return hn::TableLookupBytes(hn::Xor(hn::LoadDup128(kBytes, values), bias), codes);
    }
    return kWide ? hn::Xor(codes, bias) : codes;
  }

  HWY_INLINE Floats factors(int part, int row) const {
    return kCoding.tabled ? hn::Mul(scale(0, part, row), splat(type_->unit)) : scale(0, part, row);
  }

  HWY_INLINE Floats offsets(int part, int row) const {
    return kShift != 0 ? hn::MulAdd(factors(part, row), splat(kShift), scale(1, part, row))
                       : scale(1, part, row);
  }

 private:
  template <CodeField kField>
  HWY_INLINE Bytes field(int quad, int row) const {
    const Bytes word = hn::LoadU(
        kBytes, reinterpret_cast<const uint8_t*>(codes()) + kField.word(quad) * kWordBytes + row * kQuad);
    if constexpr (kField.width == 8) return word;
    const int right = kField.shift(quad) - kField.place;
    const auto pairs = hn::BitCast(kShorts, word);
    const auto moved = right >= 0 ? hn::ShiftRightSame(pairs, right) : hn::ShiftLeftSame(pairs, -right);
    return hn::And(hn::BitCast(kBytes, moved), hn::Set(kBytes, ((1 << kField.width) - 1) << kField.place));
  }

  // Of `kind` 0 for a factor, and 1 for an offset.
  HWY_INLINE Floats scale(int kind, int part, int row) const {
    const std::byte* scales = codes_ + kCoding.bits * kWordBytes;
    const auto number = [&]<class T>(const std::byte* at) KRAIT_INLINE_LAMBDA {
      return load(reinterpret_cast<const T*>(at) + kind * kPanelWidth + row);
    };
    if constexpr (kCoding.scales == ScaleType::kF32) {
      return number.template operator()<float>(span_);
    } else if constexpr (kCoding.scales == ScaleType::kNested) {
      const auto* bytes =
          reinterpret_cast<const int8_t*>(scales) + (kind * kCoding.parts + part) * kPanelWidth + row;
      const Ints multiples = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, IntTag>(), bytes));
      return hn::Mul(number.template operator()<hwy::float16_t>(span_), hn::ConvertTo(kFloats, multiples));
    } else {
      return number.template
      operator()<hwy::If<kCoding.scales == ScaleType::kF16, hwy::float16_t, hwy::bfloat16_t>>(scales);
    }
  }

  const BlockType* type_;
  const std::byte* span_;
  const std::byte* codes_;
};

template <int kParts, bool kHasOffsets>
class alignas(kCacheLine) UnpackedGroup {
 public:
  static constexpr bool kOffsets = kHasOffsets;

  template <class Packed>
  HWY_INLINE void unpack(const Packed& packed) {
    for (int row = 0; row < kPanelWidth; row += kLanes) {
      HWY_UNROLL(8)
      for (int i = 0; i < kQuadsPerGroup; ++i) hn::Store(packed.quad(i, row), kBytes, codes_[i][row]);
      HWY_UNROLL(2)
      for (int part = 0; part < kParts; ++part) {
        store(packed.factors(part, row), scales_[part] + row);
        if constexpr (kOffsets) store(packed.offsets(part, row), scales_[kParts + part] + row);
      }
    }
  }

  HWY_INLINE Bytes quad(int index, int row) const { return hn::Load(kBytes, codes_[index][row]); }
  HWY_INLINE Floats factors(int part, int row) const { return load(scales_[part] + row); }
  HWY_INLINE Floats offsets(int part, int row) const { return load(scales_[kParts + part] + row); }

 private:
  uint8_t codes_[kQuadsPerGroup][kPanelWidth][kQuad];
  float scales_[kParts * (kOffsets ? 2 : 1)][kPanelWidth];
};

}  // namespace krait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
