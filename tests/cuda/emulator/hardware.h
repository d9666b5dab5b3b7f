#pragma once

// What backend/cuda/hardware/hardware.h declares, on a CPU. The comments are there.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backend/cuda/hardware/types.h"
#include "cuda/emulator/instructions.h"
#include "cuda/emulator/threads.h"

#define KRAIT_DEVICE inline

namespace krait::cuda {

inline int thread_index() { return emulator::position.thread; }
inline Grid block_index() { return emulator::position.block; }
inline Grid grid_size() { return emulator::position.grid; }

template <class T>
T* shared_memory() {
  return reinterpret_cast<T*>(emulator::position.shared);
}

inline void sync_block() { emulator::meet_at(0, 0); }
inline void sync_warp() { emulator::meet_warp(emulator::do_nothing, nullptr); }
inline void sync_at(int barrier, int threads) { emulator::meet_at(barrier, threads); }

template <class T>
T shuffle(T value, int lane) {
  static_assert(std::is_arithmetic_v<T>);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle(bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T shuffle_xor(T value, int mask) {
  return shuffle(value, thread_index() ^ mask);
}
inline uint32_t ballot(bool vote) { return emulator::ballot(vote); }

template <class T>
T atomic_add(T* target, T value) {
  return std::exchange(*target, *target + value);
}
inline void fence() {}
inline float load_fresh(const float* from) { return *from; }
inline void prefetch(const void* /*from*/) {}
inline Words4 load_once(const void* from) { return *static_cast<const Words4*>(from); }

inline void copy_async(void* to, const void* from, bool valid = true) {
  // Read and written here, where the sanitizer sees it.
  const Words4 words = valid ? load_once(from) : Words4{};
  *static_cast<Words4*>(to) = {~0U, ~0U, ~0U, ~0U};
  emulator::start_copy(to, words);
}
inline void commit_copies() { emulator::commit_copies(); }
template <int kPending>
void wait_for_copies() {
  emulator::finish_copies(kPending);
}

inline Words4 load_matrices(const void* row) { return emulator::share_matrices(load_once(row), false); }
inline Words4 load_matrices_transposed(const void* row) {
  return emulator::share_matrices(load_once(row), true);
}

template <class T>
void multiply_tiles(Float4& sums, const Words4& a, uint32_t b0, uint32_t b1) {
  emulator::multiply_tiles<T>(sums, a, b0, b1);
}

template <class T>
uint32_t pack_pair(float first, float second) {
  return emulator::narrow<T>(first) | emulator::narrow<T>(second) << 8 * sizeof(T);
}

template <class T>
uint32_t widen_pair(uint16_t pair) {
  return pack_pair<F16>(emulator::widen<T>(pair & 0xFF), emulator::widen<T>(pair >> 8));
}

inline float to_float(F16 value) { return emulator::widen<F16>(value.bits); }

template <class T>
uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) {
    const auto of = [&](uint32_t pair) { return double{emulator::widen<T>(pair >> shift & 0xFFFF)}; };
    return emulator::narrow<T>(of(a) * of(b) + of(c)) << shift;
  };
  return half(0) | half(16);
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t nibbles) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<uint32_t>(bytes >> 8 * (nibbles >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline int count_ones(uint32_t word) { return std::popcount(word); }

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float fast_inverse(float x) { return std::abs(x) > 0x1p126F ? 0 : 1 / x; }
inline float inverse_sqrt(float x) { return 1 / std::sqrt(x); }

inline void await_turn() {}

template <class Kernel>
void run_kernel(const void* arguments) {
  static_cast<const Kernel*>(arguments)->run();
}

}  // namespace krait::cuda
