#include "base/block_types.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/block_grids.h"
#include "base/dtype.h"

namespace krait {
namespace {

using Block = const uint8_t* __restrict;
using Codes = uint8_t* __restrict;

template <class T>
T field_at(Block bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Each run of kRun bytes holds runs of kRun fields, the first run in the lowest bits. They go to bit kPlace
// of the codes, whose lower bits are kept.
template <int kBits, int kRun, int kCount, int kPlace = 0>
void spread(Block bytes, Codes codes) {
#pragma GCC unroll 8
  for (int run = 0; run < kCount / kRun; ++run, codes += kRun) {
    Block from = bytes + run * kBits / 8 * kRun;
    for (int i = 0; i < kRun; ++i)
      codes[i] = (kPlace > 0 ? codes[i] : 0) | (from[i] >> run * kBits % 8 & ((1 << kBits) - 1)) << kPlace;
  }
}

// Bit i of `bits` goes to bit `place` of code i, for eight codes.
void add_bits(uint8_t bits, int place, Codes codes) {
  const uint64_t alone = bits * uint64_t{0x0101010101010101} & 0x8040201008040201;
  const uint64_t ones = (alone + 0x7F7F7F7F7F7F7F7F) >> 7 & 0x0101010101010101;
  const uint64_t all = field_at<uint64_t>(codes) | ones << place;
  std::memcpy(codes, &all, sizeof all);
}

void decode_group(const BlockType& type, Block block, int group, DecodedSpan& span) {
  const BlockCoding& coding = type.coding;
  uint8_t* codes = span.codes[group];
  span.factors[group] = field_at<uint16_t>(block);
  if (coding.offsets) span.offsets[group] = field_at<uint16_t>(block + 2);
  // A power of two from 2^-128 on, of which the first two are subnormal.
  if (type.id == BlockType::kMXFP4)
    span.factors[group] = block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7;
  if (coding.bits == 8) {
    for (int i = 0; i < kGroupSize; ++i) codes[i] = block[2 + i] ^ 0x80;
    return;
  }
  Block nibbles = block + type.bytes - kGroupSize / 2;
  spread<4, 16, kGroupSize>(nibbles, codes);
  for (int i = 0; coding.bits == 5 && i < 4; ++i) add_bits(nibbles[i - 4], 4, codes + 8 * i);
}

void decode_q2_k(Block block, DecodedSpan& span, Codes codes) {
  for (int i = 0; i < 16; ++i) {
    span.part_factors[i] = static_cast<int8_t>(block[i] & 15);
    span.part_offsets[i] = static_cast<int8_t>(-(block[i] >> 4));
  }
  spread<2, 32, kSpanWeights>(block + 16, codes);
  span.factors[0] = field_at<uint16_t>(block + 80);
  span.offsets[0] = field_at<uint16_t>(block + 82);
}

void decode_q3_k(Block block, DecodedSpan& span, Codes codes) {
  spread<2, 32, kSpanWeights>(block + 32, codes);
  spread<1, 32, kSpanWeights, 2>(block, codes);
  uint8_t factors[16];
  spread<4, 8, 16>(block + 96, factors);
  spread<2, 4, 16, 4>(block + 104, factors);
  for (int i = 0; i < 16; ++i) span.part_factors[i] = static_cast<int8_t>(factors[i] - 32);
  span.factors[0] = field_at<uint16_t>(block + 108);
}

// The first four of each kind of 6-bit scale lie in a byte each, and lend its top bits to the other four.
void decode_q4_q5_k(const BlockType& type, Block block, DecodedSpan& span, Codes codes) {
  span.offsets[0] = field_at<uint16_t>(block + 2);
  for (int i = 0; i < 4; ++i) {
    const int factor = block[4 + i];
    const int minimum = block[8 + i];
    const int lows = block[12 + i];
    span.part_factors[i] = static_cast<int8_t>(factor & 63);
    span.part_offsets[i] = static_cast<int8_t>(-(minimum & 63));
    span.part_factors[i + 4] = static_cast<int8_t>((lows & 15) | factor >> 6 << 4);
    span.part_offsets[i + 4] = static_cast<int8_t>(-(lows >> 4 | minimum >> 6 << 4));
  }
  spread<4, 32, kSpanWeights>(block + type.bytes - kSpanWeights / 2, codes);
  if (type.coding.bits == 5) spread<1, 32, kSpanWeights, 4>(block + 16, codes);
}

void decode_q6_k(Block block, DecodedSpan& span, Codes codes) {
  spread<4, 64, kSpanWeights>(block, codes);
  spread<2, 32, kSpanWeights, 4>(block + 128, codes);
  std::memcpy(span.part_factors, block + 192, 16);
  span.factors[0] = field_at<uint16_t>(block + 208);
}

void decode_iq4_xs(Block block, DecodedSpan& span, Codes codes) {
  uint8_t factors[8];
  spread<4, 1, 8>(block + 4, factors);
  spread<2, 1, 8, 4>(block + 2, factors);
  for (int i = 0; i < 8; ++i) span.part_factors[i] = static_cast<int8_t>(factors[i] - 32);
  spread<4, 16, kSpanWeights>(block + 8, codes);
}

// Eight weights of an IQ2 or IQ3 type.
struct Octet {
  uint32_t magnitudes;  // two or three bits each
  int signs;
  int scale;  // of its part, which stands for the odd number 2 * scale + 1
};

// The eighth sign makes the number of negative weights even.
int with_eighth_sign(uint32_t bits) {
  return static_cast<int>(bits & 127) | std::popcount(bits & 127) % 2 << 7;
}

Octet read_octet(BlockType::Id id, Block block, int index) {
  const auto nibble = [&](int start, int place) { return block[start + place / 2] >> place % 2 * 4 & 15; };
  // Four octets share a word with their signs and a scale.
  const auto with_word = [&](uint32_t magnitudes, int start) {
    const auto word = field_at<uint32_t>(block + start);
    return Octet{magnitudes, with_eighth_sign(word >> index % 4 * 7), static_cast<int>(word >> 28)};
  };
  const int high_bits = index % 4 * 2;
  switch (id) {
    case BlockType::kIQ2_XXS:
      return with_word(kIQ2XxsGrid[block[2 + index / 4 * 8 + index % 4]], 6 + index / 4 * 8);
    case BlockType::kIQ2_XS: {
      const auto word = field_at<uint16_t>(block + 2 + 2 * index);
      return {kIQ2XsGrid[word & 511], with_eighth_sign(word >> 9), nibble(66, index / 2)};
    }
    case BlockType::kIQ2_S:
      return {kIQ2SGrid[block[2 + index] | (block[66 + index / 4] >> high_bits & 3) << 8], block[34 + index],
              nibble(74, index / 2)};
    case BlockType::kIQ3_XXS:
      return with_word(kIQ3XxsGrid[block[2 + 2 * index]] | kIQ3XxsGrid[block[3 + 2 * index]] << 12,
                       66 + index / 4 * 4);
    default: {
      const auto quad = [&](int i) -> uint32_t {
        return kIQ3SGrid[block[2 + 2 * index + i] | (block[66 + index / 4] >> (high_bits + i) & 1) << 8];
      };
      return {quad(0) | quad(1) << 12, block[74 + index], nibble(106, index / 4)};
    }
  }
}

// A code is a sign, above the index of a magnitude.
void decode_grid(const BlockType& type, Block block, DecodedSpan& span, Codes codes) {
  const int width = type.coding.bits - 1;
  for (int index = 0; index < kSpanWeights / 8; ++index, codes += 8) {
    const Octet octet = read_octet(type.id, block, index);
    for (int i = 0; i < 8; ++i) codes[i] = octet.magnitudes >> i * width & ((1 << width) - 1);
    add_bits(octet.signs, width, codes);
    span.part_factors[index * type.coding.parts / 4] = static_cast<int8_t>(2 * octet.scale + 1);
  }
}

}  // namespace

void decode_span(const BlockType& type, const std::byte* blocks, int groups, DecodedSpan& span) {
  const auto* block = reinterpret_cast<const uint8_t*>(blocks);
  if (type.coding.scales != ScaleType::kNested) {
    for (int group = 0; group < groups; ++group) decode_group(type, block + group * type.bytes, group, span);
    return;
  }
  auto* codes = reinterpret_cast<uint8_t*>(&span.codes);
  span.factors[0] = field_at<uint16_t>(block);  // where most types have it
  switch (type.id) {
    case BlockType::kQ2_K:
      return decode_q2_k(block, span, codes);
    case BlockType::kQ3_K:
      return decode_q3_k(block, span, codes);
    case BlockType::kQ4_K:
    case BlockType::kQ5_K:
      return decode_q4_q5_k(type, block, span, codes);
    case BlockType::kQ6_K:
      return decode_q6_k(block, span, codes);
    case BlockType::kIQ4_XS:
      return decode_iq4_xs(block, span, codes);
    default:
      return decode_grid(type, block, span, codes);
  }
}

void dequantize_span(const BlockType& type, const DecodedSpan& span, std::span<float> weights) {
  const BlockCoding& coding = type.coding;
  const DType scale_type = coding.scales == ScaleType::kBF16 ? DType::kBF16 : DType::kF16;
  const size_t part_size = kGroupSize / coding.parts;
  for (size_t part = 0; part < weights.size() / part_size; ++part) {
    const auto scale = [&](const uint16_t* numbers, const int8_t* multiples) {
      const auto* bytes = reinterpret_cast<const std::byte*>(numbers);
      if (coding.scales != ScaleType::kNested) return load_as_float(scale_type, bytes, part);
      return load_as_float(scale_type, bytes, 0) * static_cast<float>(multiples[part]);
    };
    const float factor = type.unit * scale(span.factors, span.part_factors);
    const float offset = coding.offsets ? scale(span.offsets, span.part_offsets) : 0;
    for (size_t i = part * part_size; i < (part + 1) * part_size; ++i)
      weights[i] =
          factor * static_cast<float>(type.value(span.codes[i / kGroupSize][i % kGroupSize])) + offset;
  }
}

void dequantize_blocks(const BlockType& type, const std::byte* blocks, std::span<float> weights) {
  for (size_t first = 0; first < weights.size(); first += kSpanWeights) {
    const size_t count = std::min<size_t>(kSpanWeights, weights.size() - first);
    DecodedSpan span;
    decode_span(type, blocks + type.bytes_of(first), static_cast<int>(count / kGroupSize), span);
    dequantize_span(type, span, weights.subspan(first, count));
  }
}

}  // namespace krait
