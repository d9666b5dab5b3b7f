#include "cuda/emulator/instructions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <type_traits>

#include "base/dtype.h"
#include "cuda/emulator/threads.h"

namespace krait::cuda::emulator {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  uint32_t largest;  // in bits: infinity, or for an 8-bit type its largest number
  uint32_t sign;
};

template <class T>
constexpr Format kFormat = {7, 127, 0x7F80, 0x8000};
template <>
constexpr Format kFormat<F16> = {10, 15, 0x7C00, 0x8000};
template <>
constexpr Format kFormat<E4M3> = {3, 7, 0x7E, 0x80};
template <>
constexpr Format kFormat<E5M2> = {2, 15, 0x7B, 0x80};

const std::array<float, 1 << 16> kHalves = [] {
  std::array<float, 1 << 16> values{};
  for (uint32_t bits = 0; bits < values.size(); ++bits)
    values[bits] = load_as_float(DType::kF16, reinterpret_cast<const std::byte*>(&bits), 0);
  return values;
}();

// Calls work(lanes) once, with every lane's `own`.
template <auto kWork, class Operands>
void together(Operands& own) {
  meet_warp([](void* const* lanes) { kWork(reinterpret_cast<Operands* const*>(lanes)); }, &own);
}

struct Shuffle {
  uint64_t value;
  int lane;
  uint64_t result;
};

void shuffle_all(Shuffle* const* lanes) {
  for (int i = 0; i < kWarpSize; ++i) lanes[i]->result = lanes[lanes[i]->lane % kWarpSize]->value;
}

void ballot_all(uint32_t* const* lanes) {
  uint32_t votes = 0;
  for (int i = 0; i < kWarpSize; ++i) votes |= *lanes[i] << i;
  for (int i = 0; i < kWarpSize; ++i) *lanes[i] = votes;
}

struct Matrices {
  Pack<uint16_t, 8> row;
  Words4 result;
};

template <bool kTransposed>
void share_all(Matrices* const* lanes) {
  for (int i = 0; i < 4 * kWarpSize; ++i) {
    const int lane = i / 4;
    const auto element = [&](int column) -> uint32_t {
      return kTransposed ? lanes[i % 4 * 8 + column]->row[lane / 4]
                         : lanes[i % 4 * 8 + lane / 4]->row[column];
    };
    lanes[lane]->result[i % 4] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
}

struct Product {
  Float4& sums;
  const Words4& a;
  uint32_t b[2];
};

template <class T>
void multiply_all(Product* const* lanes) {
  constexpr int kPerWord = 2;
  constexpr int kDepth = 16;
  const auto element = [](uint32_t word, int index) { return widen<T>(word >> 16 * index & 0xFFFF); };
  float a[16][kDepth];
  float b[kDepth][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kPerWord; ++i) {
        const int k = half * kDepth / 2 + lane % 4 * kPerWord + i;
        a[lane / 4][k] = element(lanes[lane]->a[2 * half], i);
        a[lane / 4 + 8][k] = element(lanes[lane]->a[2 * half + 1], i);
        b[k][lane / 4] = element(lanes[lane]->b[half], i);
      }
    }
  }
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column)
      lanes[row % 8 * 4 + column / 2]->sums[row / 8 * 2 + column % 2] += sums[column];
  }
}

}  // namespace

template <class T>
float widen(uint32_t bits) {
  if (std::is_same_v<T, Bf16>) return std::bit_cast<float>(bits << 16);
  if (std::is_same_v<T, E4M3>) return e4m3_to_float(static_cast<uint8_t>(bits));
  return kHalves[std::is_same_v<T, E5M2> ? bits << 8 : bits];
}

template <class T>
uint32_t narrow(double value) {
  constexpr Format kOwn = kFormat<T>;
  if (std::isnan(value)) return kOwn.sign - 1;
  const double size = std::min(std::abs(value), 0x1p130);
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, 1 - kOwn.bias);
  const auto per_step =
      std::bit_cast<double>(static_cast<uint64_t>(1023 + kOwn.fraction_bits - exponent) << 52);
  const auto steps = static_cast<uint32_t>(std::lrint(size * per_step));
  const uint32_t bits = ((exponent + kOwn.bias - 1) << kOwn.fraction_bits) + steps;
  return std::min(bits, kOwn.largest) | (std::signbit(value) ? kOwn.sign : 0);
}

void do_nothing(void* const* /*lanes*/) {}

uint64_t shuffle(uint64_t value, int lane) {
  Shuffle own{value, lane & (kWarpSize - 1), 0};
  together<shuffle_all>(own);
  return own.result;
}

uint32_t ballot(bool vote) {
  uint32_t own = vote ? 1 : 0;
  together<ballot_all>(own);
  return own;
}

Words4 share_matrices(const Words4& row, bool transposed) {
  Matrices own{std::bit_cast<Pack<uint16_t, 8>>(row), {}};
  transposed ? together<share_all<true>>(own) : together<share_all<false>>(own);
  return own.result;
}

template <class T>
void multiply_tiles(Float4& sums, const Words4& a, uint32_t b0, uint32_t b1) {
  Product own{sums, a, {b0, b1}};
  together<multiply_all<T>>(own);
}

template float widen<Bf16>(uint32_t);
template float widen<F16>(uint32_t);
template float widen<E4M3>(uint32_t);
template float widen<E5M2>(uint32_t);
template uint32_t narrow<Bf16>(double);
template uint32_t narrow<F16>(double);
template uint32_t narrow<E4M3>(double);
template uint32_t narrow<E5M2>(double);
template void multiply_tiles<Bf16>(Float4&, const Words4&, uint32_t, uint32_t);
template void multiply_tiles<F16>(Float4&, const Words4&, uint32_t, uint32_t);

}  // namespace krait::cuda::emulator
