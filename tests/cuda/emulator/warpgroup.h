#pragma once

// What backend/cuda/hardware/warpgroup.h declares, on a CPU.
#include <cstddef>
#include <type_traits>

#include "cuda/emulator/threads.h"

namespace krait::cuda {

inline constexpr bool kHasWarpgroups = true;
inline constexpr int kWarpgroupSize = 4 * kWarpSize;

struct SharedOperand {
  SharedOperand operator+(int bytes) const {
    return {static_cast<const std::byte*>(first) + bytes, depth_stride, cross_stride};
  }

  const void* first = nullptr;
  int depth_stride = 0;
  int cross_stride = 0;
};

namespace emulator {

// It reads its operands as late as it may.
struct GroupProduct {
  bool bfloat16;
  int columns;
  Float4* sums;
  bool adds;
  SharedOperand b;
  SharedOperand shared_a;
  const Words4* own_a;  // if set, b is transposed
};

void start_group_product(const GroupProduct& product);
void finish_group_products();

}  // namespace emulator

inline void publish_to_products() {}
void begin_products(auto&... /*tiles*/) {}
void finish_products(auto&... /*tiles*/) { emulator::finish_group_products(); }

template <class T, int kColumns>
void start_product(Float4* sums, SharedOperand a, SharedOperand b, bool adds) {
  emulator::start_group_product({std::is_same_v<T, Bf16>, kColumns, sums, adds, b, a, nullptr});
}

template <class T, int kColumns>
void start_product_transposed(Float4* sums, const Words4& a, SharedOperand b) {
  emulator::start_group_product({std::is_same_v<T, Bf16>, kColumns, sums, true, b, {}, &a});
}

template <int kCount>
void lower_registers() {}
template <int kCount>
void raise_registers() {}

}  // namespace krait::cuda
