#pragma once

// What backend/cuda/hardware/bulk_copy.h declares, on a CPU.
#include <vector>

#include "cuda/emulator/hardware.h"

namespace krait::cuda {

// The bytes of a copy are NaN until a thread waits for a phase that lacks nothing else.
class alignas(8) PhaseBarrier {
 public:
  void set_up(int arrivals) {
    arrivals_ = missing_ = static_cast<int16_t>(arrivals);
    phase_ = 0;
  }

  void arrive() {
    if (missing_ == 0) end_phase();
    --missing_;
  }

  void arrive_with_copy(void* to, const void* from, int bytes, bool /*evict_first*/) {
    if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 16 != 0)
      emulator::fail("a bulk copy is not aligned");
    arrive();
    std::memset(to, 0xFF, bytes);
    copies.push_back({this, to, from, bytes});
  }

  void wait_for(int phase) {
    while ((phase_ - phase) % 2 == 0) missing_ == 0 ? end_phase() : emulator::yield();
  }

 private:
  struct Copy {
    const PhaseBarrier* barrier;
    void* to;
    const void* from;
    int bytes;
  };

  void end_phase() {
    for (const Copy& copy : copies) {
      if (copy.barrier == this) std::memcpy(copy.to, copy.from, copy.bytes);
    }
    std::erase_if(copies, [&](const Copy& copy) { return copy.barrier == this; });
    missing_ = arrivals_;
    ++phase_;
  }

  static inline std::vector<Copy> copies;
  int16_t arrivals_;
  int16_t missing_;
  int phase_;
};

inline void prefetch_bulk(const void* /*from*/, int /*bytes*/) {}

}  // namespace krait::cuda
