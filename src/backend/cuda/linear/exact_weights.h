#pragma once

#include "backend/cuda/kernel.h"
#include "backend/cuda/linear/layout.h"

// Packed weights as the float32 numbers that they stand for.
namespace krait::cuda {

struct Eight {
  Float4 halves[2];

  constexpr float& operator[](int index) { return halves[index / 4][index % 4]; }
  constexpr float operator[](int index) const { return halves[index / 4][index % 4]; }
};

template <class T>
KRAIT_DEVICE Eight widen_eight(const std::byte* from) {
  const auto stored = load_as<Pack<T, 8>>(from);
  Eight values;
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = to_float(stored[i]);
  return values;
}

KRAIT_DEVICE Eight eight_codes(Code code, const std::byte* from) {
  if (code == Code::kF32) return load_as<Eight>(from);
  if (code == Code::kF16) return widen_eight<F16>(from);
  if (code == Code::kBF16) return widen_eight<Bf16>(from);
  if (code == Code::kFP8) return widen_eight<E4M3>(from);
  Eight codes;
  if (code == Code::kInt8) {
    const auto bytes = load_as<Pack<uint8_t, 8>>(from);
#pragma unroll
    for (int i = 0; i < 8; ++i) codes[i] = static_cast<float>(bytes[i] - 128);
  } else {
    const auto word = load_as<int32_t>(from);
#pragma unroll
    for (int i = 0; i < 8; ++i) codes[i] = static_cast<float>((word >> 4 * nibble_of(i) & 15) - 8);
  }
  return codes;
}

// Of a packed row, from code `first` on, which is a multiple of 8.
KRAIT_DEVICE Eight eight_weights(const Layout& layout, const std::byte* matrix, int row, int first) {
  const size_t at = static_cast<size_t>(row) * layout.row_bytes + first / 8 * bits_of(layout.code);
  Eight weights = eight_codes(layout.code, matrix + at);
  if (layout.factors_at == 0) return weights;

  const size_t index = layout.scale_index(row, layout.span_of(first));
  const std::byte* factors = matrix + layout.factors_at;
  const float factor = layout.half_factors ? to_float(load_as<F16>(factors + sizeof(F16) * index))
                                           : load_as<float>(factors + sizeof(float) * index);
  const float offset =
      layout.offsets_at != 0 ? load_as<float>(matrix + layout.offsets_at + sizeof(float) * index) : 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) weights[i] = fmaf(weights[i], factor, offset);
  if (layout.second_at == 0) return weights;

  const Eight second = eight_codes(Code::kInt4, matrix + layout.second_at + at);
  const float second_factor = to_float(load_as<F16>(factors + layout.second_at + sizeof(F16) * index));
#pragma unroll
  for (int i = 0; i < 8; ++i) weights[i] = fmaf(second[i], second_factor, weights[i]);
  return weights;
}

// The input that each code of a row goes with, or null if they are in order.
KRAIT_DEVICE const int32_t* input_order(const Layout& layout, const std::byte* matrix) {
  return layout.order_at != 0 ? reinterpret_cast<const int32_t*>(matrix + layout.order_at) : nullptr;
}

}  // namespace krait::cuda
