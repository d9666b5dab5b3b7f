#pragma once

#include <cstdint>

#include "backend/cuda/hardware/types.h"

// Number formats, and the instructions that a warp carries out together.
namespace krait::cuda::emulator {

template <class T>
float widen(uint32_t bits);
// To nearest, ties to even.
template <class T>
uint32_t narrow(double value);

void do_nothing(void* const* lanes);
uint64_t shuffle(uint64_t value, int lane);
uint32_t ballot(bool vote);
Words4 share_matrices(const Words4& row, bool transposed);
template <class T>
void multiply_tiles(Float4& sums, const Words4& a, uint32_t b0, uint32_t b1);

}  // namespace krait::cuda::emulator
