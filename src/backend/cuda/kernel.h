#pragma once

#include <bit>
#include <cmath>
#include <stdexcept>
#include <type_traits>

#include "backend/cuda/context.h"
#include "backend/cuda/hardware/hardware.h"

// A kernel is a struct of its arguments, with
//   static constexpr int kThreads, and optionally kBlocksPerMultiprocessor, which limits its registers;
//   KRAIT_DEVICE void run() const.
// One that declares kAwaitsTurn starts early, to fetch weights, and calls await_turn() itself.
namespace krait::cuda {

template <class Kernel>
void launch(Context& context, const Kernel& kernel, Grid grid, size_t shared_bytes = 0) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (shared_bytes > static_cast<size_t>(context.gpu.shared_bytes))
    throw std::logic_error("a kernel asks for more shared memory than the GPU has");
  const auto issue = [](const LaunchShape& shape, const void* arguments) {
    driver::launch(reinterpret_cast<const void*>(&run_kernel<Kernel>), shape,
                   {static_cast<const std::byte*>(arguments), sizeof(Kernel)});
  };
  context.queue.push(issue, {grid, Kernel::kThreads, static_cast<int>(shared_bytes)}, kernel);
}

KRAIT_DEVICE int lane_index() { return thread_index() % kWarpSize; }
KRAIT_DEVICE int warp_index() { return thread_index() / kWarpSize; }

// Memory as one aligned T, usually a Pack.
template <class T>
KRAIT_DEVICE T load_as(const void* from) {
  return *static_cast<const T*>(from);
}
template <class T>
KRAIT_DEVICE void store_as(const T& value, void* to) {
  *static_cast<T*>(to) = value;
}

KRAIT_DEVICE float to_float(float value) { return value; }
KRAIT_DEVICE float to_float(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }
KRAIT_DEVICE float to_float(E4M3 value) {
  return to_float(F16{static_cast<uint16_t>(widen_pair<E4M3>(value.bits))});
}
KRAIT_DEVICE float to_float(E5M2 value) { return to_float(F16{static_cast<uint16_t>(value.bits << 8)}); }

template <class T>
KRAIT_DEVICE T from_float(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<decltype(T::bits)>(pack_pair<T>(value, 0))};
  }
}

// Of Bf16 or F16.
template <class T>
KRAIT_DEVICE Float2 unpack_pair(uint32_t pair) {
  return {to_float(T{static_cast<uint16_t>(pair)}), to_float(T{static_cast<uint16_t>(pair >> 16)})};
}

inline constexpr float kLog2OfE = 1.44269504F;

KRAIT_DEVICE bool is_finite(float x) { return fabsf(x) < INFINITY; }
KRAIT_DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2OfE); }
KRAIT_DEVICE float sigmoid(float x) { return fast_inverse(1 + fast_exp(-x)); }
KRAIT_DEVICE float silu(float x) { return x * sigmoid(x); }

// Over each kLanes neighbouring lanes, all of which get the result.
template <int kLanes = kWarpSize, class T>
KRAIT_DEVICE T warp_reduce(T value, const auto& combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = combine(value, shuffle_xor(value, distance));
  return value;
}
template <int kLanes = kWarpSize, class T>
KRAIT_DEVICE T warp_sum(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}
template <int kLanes = kWarpSize>
KRAIT_DEVICE float warp_max(float value) {
  return warp_reduce<kLanes>(value, [](float a, float b) { return fmaxf(a, b); });
}

// Over a block. `partials` is shared memory with a T for each warp, and is free again on return.
template <int kThreads, class T>
KRAIT_DEVICE T block_reduce(T value, T* partials, const auto& combine) {
  constexpr int kWarps = kThreads / kWarpSize;
  static_assert(std::has_single_bit(unsigned{kWarps}));
  value = warp_reduce(value, combine);
  if (lane_index() == 0) partials[warp_index()] = value;
  sync_block();
  value = warp_reduce<kWarps>(partials[lane_index() % kWarps], combine);
  sync_block();
  return value;
}
template <int kThreads, class T>
KRAIT_DEVICE T block_sum(T value, T* partials) {
  return block_reduce<kThreads>(value, partials, [](T a, T b) { return a + b; });
}

}  // namespace krait::cuda
