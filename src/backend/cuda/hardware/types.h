#pragma once

#include <cstdint>

namespace krait::cuda {

inline constexpr int kWarpSize = 32;

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};
struct E4M3 {
  uint8_t bits;
};
struct E5M2 {
  uint8_t bits;
};

// Elements that one instruction loads or stores, of at most 16 bytes together.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  T elements[N];

  constexpr T& operator[](int index) { return elements[index]; }
  constexpr const T& operator[](int index) const { return elements[index]; }
};

using Float2 = Pack<float, 2>;
using Float4 = Pack<float, 4>;
using Words4 = Pack<uint32_t, 4>;

}  // namespace krait::cuda
