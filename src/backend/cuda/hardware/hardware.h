#pragma once

// All that kernels use of a GPU. The tests put an emulator in its place, and run the same kernels on a CPU.
#ifdef KRAIT_EMULATED
#include "cuda/emulator/hardware.h"
#else

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cstddef>
#include <type_traits>

#include "backend/cuda/hardware/types.h"
#include "backend/cuda/runtime/driver.h"

#define KRAIT_DEVICE __device__ __forceinline__

namespace krait::cuda {

// Blocks have one dimension.
KRAIT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
KRAIT_DEVICE Grid block_index() {
  return {static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.z)};
}
KRAIT_DEVICE Grid grid_size() {
  return {static_cast<int>(gridDim.x), static_cast<int>(gridDim.y), static_cast<int>(gridDim.z)};
}

// As much as the launch asked for.
template <class T>
KRAIT_DEVICE T* shared_memory() {
  extern __shared__ __align__(1024) std::byte block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

KRAIT_DEVICE void sync_block() { __syncthreads(); }
KRAIT_DEVICE void sync_warp() { __syncwarp(); }
// Barriers 1 to 15, for `threads` of a block in whole warps.
KRAIT_DEVICE void sync_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The whole warp takes part in these.
template <class T>
KRAIT_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
template <class T>
KRAIT_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}
KRAIT_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }

// Returns the old value.
template <class T>
KRAIT_DEVICE T atomic_add(T* target, T value) {
  return atomicAdd(target, value);
}
// Other blocks see this thread's earlier writes before its later ones.
KRAIT_DEVICE void fence() { __threadfence(); }
// Past the multiprocessor's own cache, for what another block of this launch wrote.
KRAIT_DEVICE float load_fresh(const float* from) { return __ldcg(from); }
KRAIT_DEVICE void prefetch(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// 16 bytes that are read once, and that no kernel in flight writes.
KRAIT_DEVICE Words4 load_once(const void* from) {
  Words4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

KRAIT_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes to shared memory, or if not `valid` to write zeros.
KRAIT_DEVICE void copy_async(void* to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
KRAIT_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// For all but the last kPending groups that this thread committed.
template <int kPending>
KRAIT_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices of 16-bit elements from shared memory. Lane 8 m + r gives the address of row r of
// matrix m, and lane 4 r + c gets elements 2 c and 2 c + 1 of row r of each, or of column r if transposed.
KRAIT_DEVICE Words4 load_matrices(const void* row) {
  Words4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
  return words;
}
KRAIT_DEVICE Words4 load_matrices_transposed(const void* row) {
  Words4 words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
  return words;
}

// sums[16][8] += a[16][16] b[16][8] for Bf16 or F16. With lane = 4 r + c, and a pair's first element low:
//   a    = a[r][2c..], a[r + 8][2c..], a[r][2c + 8..], a[r + 8][2c + 8..]
//   b    = b[2c..][r], b[2c + 8..][r]
//   sums = sums[r][2c], sums[r][2c + 1], sums[r + 8][2c], sums[r + 8][2c + 1]
template <class T>
KRAIT_DEVICE void multiply_tiles(Float4& sums, const Words4& a, uint32_t b0, uint32_t b1) {
#define KRAIT_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Bf16>) {
    KRAIT_MMA("bf16");
  } else {
    static_assert(std::is_same_v<T, F16>);
    KRAIT_MMA("f16");
  }
#undef KRAIT_MMA
}

// Two numbers rounded to the nearest T, in the low 2 * sizeof(T) bytes. A 16-bit type overflows to infinity,
// and an 8-bit one to its largest number.
template <class T>
KRAIT_DEVICE uint32_t pack_pair(float first, float second) {
  if constexpr (sizeof(T) == 1) {
    return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE,
                                    std::is_same_v<T, E4M3> ? __NV_E4M3 : __NV_E5M2);
  } else {
    uint32_t pair;
    if constexpr (std::is_same_v<T, Bf16>) {
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    }
    return pair;
  }
}

// A pair of 8-bit numbers as a pair of F16. It is one instruction from sm_89 on, and many before.
template <class T>
KRAIT_DEVICE uint32_t widen_pair(uint16_t pair) {
  const __half2_raw wide = __nv_cvt_fp8x2_to_halfraw2(pair, std::is_same_v<T, E4M3> ? __NV_E4M3 : __NV_E5M2);
  return wide.x | static_cast<uint32_t>(wide.y) << 16;
}

KRAIT_DEVICE float to_float(F16 value) { return __half2float(__ushort_as_half(value.bits)); }

// a * b + c for pairs of Bf16 or F16, rounded once.
template <class T>
KRAIT_DEVICE uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (std::is_same_v<T, Bf16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  }
  return c;
}

// Byte i of the result is the byte of [low, high] that the low three bits of nibble i name.
KRAIT_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t nibbles) {
  return __byte_perm(low, high, nibbles);
}
KRAIT_DEVICE int count_ones(uint32_t word) { return __popc(word); }

// Each within two units in the last place. Subnormal results become zero.
KRAIT_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KRAIT_DEVICE float fast_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
KRAIT_DEVICE float inverse_sqrt(float x) { return rsqrtf(x); }

// Returns once the kernel before this one has ended, and lets the next one be set up.
KRAIT_DEVICE void await_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class Kernel>
constexpr int kBlocksOf = 1;
template <class Kernel>
  requires(Kernel::kBlocksPerMultiprocessor > 0)
constexpr int kBlocksOf<Kernel> = Kernel::kBlocksPerMultiprocessor;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kBlocksOf<Kernel>)
    run_kernel(const __grid_constant__ Kernel kernel) {
  if constexpr (requires { Kernel::kAwaitsTurn; }) {
    static_assert(Kernel::kAwaitsTurn);  // nvcc takes only this for a use
  } else {
    await_turn();
  }
  kernel.run();
}

}  // namespace krait::cuda

#endif
