#pragma once

// Products that four warps start together, the first of which has an index divisible by four. Only sm_90a has
// them, so a kernel that uses them has its body under `if constexpr (kHasWarpgroups)`.
#ifdef KRAIT_EMULATED
#include "cuda/emulator/warpgroup.h"
#else

#include "backend/cuda/hardware/hardware.h"

namespace krait::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpgroups = true;
#else
inline constexpr bool kHasWarpgroups = false;
#endif

inline constexpr int kWarpgroupSize = 4 * kWarpSize;

// An operand in shared memory, made of 8 x 8 matrices of 16-bit elements that each take 128 bytes. The
// strides are in bytes: to the next matrix along the depth of the product, and across it.
class SharedOperand {
 public:
  KRAIT_DEVICE SharedOperand(const void* first, int depth_stride, int cross_stride)
      : low_(shared_address(first) % (1 << 18) / 16 | depth_stride / 16 << 16), high_(cross_stride / 16) {}

  KRAIT_DEVICE SharedOperand operator+(int bytes) const {
    SharedOperand moved = *this;
    moved.low_ += bytes / 16;
    return moved;
  }
  KRAIT_DEVICE uint64_t descriptor() const { return uint64_t{high_} << 32 | low_; }

 private:
  uint32_t low_;
  uint32_t high_;
};

// Products may read what this thread wrote to shared memory, once a barrier has passed.
KRAIT_DEVICE void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from moving work on these registers across this point.
template <class T, int kCount>
KRAIT_DEVICE void pin(Pack<T, 4> (&tiles)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(tiles[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(tiles[i / 4][i % 4])::"memory");
    }
  }
}

// Products are started between these two, which name the registers that they use.
KRAIT_DEVICE void begin_products(auto&... tiles) {
  (pin(tiles), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
KRAIT_DEVICE void finish_products(auto&... tiles) {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  (pin(tiles), ...);
}

#define KRAIT_SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define KRAIT_SUMS_4(i) KRAIT_SUMS_1(i), KRAIT_SUMS_1(i + 1), KRAIT_SUMS_1(i + 2), KRAIT_SUMS_1(i + 3)
#define KRAIT_SUMS_64 KRAIT_SUMS_4(0), KRAIT_SUMS_4(4)
#define KRAIT_SUMS_128 KRAIT_SUMS_64, KRAIT_SUMS_4(8), KRAIT_SUMS_4(12)
#define KRAIT_NAMES_64                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KRAIT_NAMES_128                                                              \
  KRAIT_NAMES_64                                                                     \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KRAIT_WGMMA_OF(type, columns, adds, operands, ...)                           \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds                          \
               ", 0;\n"                                                              \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" KRAIT_NAMES_##columns "}, " operands "; }"                       \
               : KRAIT_SUMS_##columns                                                \
               : __VA_ARGS__)
#define KRAIT_WGMMA(...)                   \
  if constexpr (std::is_same_v<T, Bf16>) { \
    KRAIT_WGMMA_OF("bf16", __VA_ARGS__);   \
  } else {                                 \
    KRAIT_WGMMA_OF("f16", __VA_ARGS__);    \
  }

// sums[64][kColumns] = a[64][16] b[16][kColumns] for Bf16 or F16, or += if it `adds`. Warp w has the rows
// from 16 w on, as tiles of multiply_tiles(). In both operands, the elements of a matrix's row run along the
// depth.
template <class T, int kColumns>
KRAIT_DEVICE void start_product(Float4* sums, SharedOperand a, SharedOperand b, bool adds) {
  if constexpr (kColumns == 64) {
    KRAIT_WGMMA(64, "%34", "%32, %33, adds, 1, 1, 0, 0", "l"(a.descriptor()), "l"(b.descriptor()),
                "r"(int{adds}))
  } else {
    static_assert(kColumns == 128);
    KRAIT_WGMMA(128, "%66", "%64, %65, adds, 1, 1, 0, 0", "l"(a.descriptor()), "l"(b.descriptor()),
                "r"(int{adds}))
  }
}

// sums += a b, where each warp has its rows of `a` as for multiply_tiles(), and the rows of b's matrices run
// across the depth.
template <class T, int kColumns>
KRAIT_DEVICE void start_product_transposed(Float4* sums, const Words4& a, SharedOperand b) {
  if constexpr (kColumns == 64) {
    KRAIT_WGMMA(64, "1", "{%32, %33, %34, %35}, %36, adds, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                "r"(a[3]), "l"(b.descriptor()))
  } else {
    static_assert(kColumns == 128);
    KRAIT_WGMMA(128, "1", "{%64, %65, %66, %67}, %68, adds, 1, 1, 1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                "r"(a[3]), "l"(b.descriptor()))
  }
}

#undef KRAIT_WGMMA
#undef KRAIT_WGMMA_OF
#undef KRAIT_NAMES_128
#undef KRAIT_NAMES_64
#undef KRAIT_SUMS_128
#undef KRAIT_SUMS_64
#undef KRAIT_SUMS_4
#undef KRAIT_SUMS_1

// A warpgroup gives up registers, or waits to take them. Each of its threads then has kCount, a multiple
// of 8.
template <int kCount>
KRAIT_DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
KRAIT_DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace krait::cuda

#endif
