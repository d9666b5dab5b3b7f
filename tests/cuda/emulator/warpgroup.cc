#include "cuda/emulator/warpgroup.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "cuda/emulator/instructions.h"

namespace krait::cuda::emulator {
namespace {

constexpr int kProductDepth = 16;
constexpr int kWarpRows = 16;

using Started = std::vector<GroupProduct>;
Started started[1024];  // by each thread

float widened(const GroupProduct& product, uint32_t bits) {
  return product.bfloat16 ? std::bit_cast<float>(bits << 16) : widen<F16>(bits);
}

// Of the operand's elements from `first` on across the depth, 8 as [depth][across].
void read_strip(const GroupProduct& product, const SharedOperand& operand, int first, bool transposed,
                float (&strip)[kProductDepth][8]) {
  if ((reinterpret_cast<uintptr_t>(operand.first) | operand.depth_stride | operand.cross_stride) % 16 != 0)
    fail("an operand in shared memory is not aligned");
  for (int half = 0; half < 2; ++half) {
    uint16_t matrix[8][8];
    std::memcpy(matrix, (operand + (first / 8 * operand.cross_stride + half * operand.depth_stride)).first,
                sizeof matrix);
    for (int k = 0; k < 8; ++k) {
      for (int i = 0; i < 8; ++i)
        strip[8 * half + k][i] = widened(product, transposed ? matrix[k][i] : matrix[i][k]);
    }
  }
}

// One warp's part of a product, of which each lane has its own record.
void multiply_rows(const GroupProduct* const* lanes) {
  const GroupProduct& product = *lanes[0];
  float a[2][kProductDepth][8];
  if (product.own_a == nullptr) {
    const int first_row = position.thread % kWarpgroupSize / kWarpSize * kWarpRows;
    for (int half = 0; half < 2; ++half)
      read_strip(product, product.shared_a, first_row + 8 * half, false, a[half]);
  } else {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      for (int i = 0; i < 8; ++i) {
        a[i / 2 % 2][i / 4 * 8 + lane % 4 * 2 + i % 2][lane / 4] =
            widened(product, (*lanes[lane]->own_a)[i / 2] >> i % 2 * 16 & 0xFFFF);
      }
    }
  }
  for (int tile = 0; tile < product.columns / 8; ++tile) {
    float b[kProductDepth][8];
    read_strip(product, product.b, 8 * tile, product.own_a != nullptr, b);
    for (int row = 0; row < kWarpRows; ++row) {
      float sums[8] = {};
      for (int k = 0; k < kProductDepth; ++k) {
        for (int column = 0; column < 8; ++column) sums[column] += a[row / 8][k][row % 8] * b[k][column];
      }
      for (int column = 0; column < 8; ++column) {
        float& sum = lanes[row % 8 * 4 + column / 2]->sums[tile][row / 8 * 2 + column % 2];
        sum = product.adds ? sum + sums[column] : sums[column];
      }
    }
  }
}

void finish_all(void* const* lanes) {
  const auto of = [&](int lane) -> Started& { return *static_cast<Started*>(lanes[lane]); };
  for (size_t i = 0; i < of(0).size(); ++i) {
    const GroupProduct* records[kWarpSize];
    for (int lane = 0; lane < kWarpSize; ++lane) records[lane] = &of(lane).at(i);
    multiply_rows(records);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) of(lane).clear();
}

}  // namespace

void start_group_product(const GroupProduct& product) { started[position.thread].push_back(product); }

void finish_group_products() { meet_warp(finish_all, &started[position.thread]); }

}  // namespace krait::cuda::emulator
