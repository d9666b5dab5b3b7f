#pragma once

// Copies that one thread starts for a whole tile, and the barriers that they report to. From sm_90 on.
#ifdef KRAIT_EMULATED
#include "cuda/emulator/bulk_copy.h"
#else

#include "backend/cuda/hardware/hardware.h"

namespace krait::cuda {

// In shared memory. A phase ends when all arrivals are in and all bytes that were announced have landed.
class PhaseBarrier {
 public:
  // The block must meet before it uses the barrier.
  KRAIT_DEVICE void set_up(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  KRAIT_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives, and starts a copy to shared memory. All is aligned to 16 bytes.
  KRAIT_DEVICE void arrive_with_copy(void* to, const void* from, int bytes, bool evict_first) {
    asm volatile(
        "{ .reg .b64 policy; .reg .pred first;\n"
        "setp.ne.b32 first, %4, 0;\n"
        "@first createpolicy.fractional.L2::evict_first.b64 policy;\n"
        "@!first createpolicy.fractional.L2::evict_normal.b64 policy;\n"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%1], [%2], %3, [%0], policy; }" ::"r"(shared_address(this)),
        "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(int{evict_first})
        : "memory");
  }

  // For the end of a phase, counted from 0. That of phase -1 has passed. A thread may not lag by two phases.
  KRAIT_DEVICE void wait_for(int phase) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(shared_address(this)),
        "r"(phase & 1)
        : "memory");
  }

 private:
  uint64_t state_;
};

// Into the cache that all multiprocessors share. All is aligned to 16 bytes.
KRAIT_DEVICE void prefetch_bulk(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

}  // namespace krait::cuda

#endif
