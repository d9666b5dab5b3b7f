#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// GGUF's quantized types. Each stores the weights of a row in blocks, and all come down to
// weight = factor * value + offset, where a value is a small integer that the weight's code stands for.
namespace krait {

inline constexpr int kGroupSize = 32;  // weights of a row that share a factor, or two if it has halves
inline constexpr int kSpanGroups = 8;  // groups in the largest block
inline constexpr int kSpanWeights = kSpanGroups * kGroupSize;

enum class ScaleType : uint8_t {
  kF16,
  kBF16,
  kNested,  // a signed byte, times a float16 for the span
  kF32,     // one for the span alone, which may have any length. No GGUF type has these.
};

// What is left of a type once its blocks are taken apart.
struct BlockCoding {
  int bits = 4;
  ScaleType scales = ScaleType::kF16;
  bool offsets = false;
  int parts = 1;        // of a group, each with its own scales
  bool tabled = false;  // a code is an index into the type's values

  // Unless it is tabled, a value is its code less this.
  constexpr int zero() const { return offsets && scales != ScaleType::kF32 ? 0 : 1 << (bits - 1); }

  // Bytes of one row's scales: for each group, and for each span.
  constexpr int group_scale_bytes() const {
    return (offsets ? 2 : 1) * (scales == ScaleType::kF32 ? 0 : scales == ScaleType::kNested ? parts : 2);
  }
  constexpr int span_scale_bytes() const {
    return (offsets ? 2 : 1) * (scales == ScaleType::kF32 ? 4 : scales == ScaleType::kNested ? 2 : 0);
  }
  constexpr int group_bytes() const { return bits * kGroupSize / 8 + group_scale_bytes(); }
};

struct BlockType {
  enum Id : uint8_t {  // as files number them
    kQ4_0 = 2,
    kQ4_1,
    kQ5_0 = 6,
    kQ5_1,
    kQ8_0,
    kQ2_K = 10,
    kQ3_K,
    kQ4_K,
    kQ5_K,
    kQ6_K,
    kIQ2_XXS = 16,
    kIQ2_XS,
    kIQ3_XXS,
    kIQ4_NL = 20,
    kIQ3_S,
    kIQ2_S,
    kIQ4_XS,
    kMXFP4 = 39,
  };

  Id id;
  std::string_view name;
  int bytes = 0;  // of a block
  BlockCoding coding;
  std::array<int8_t, 16> values{};
  float unit = 1;  // a further factor of every weight

  constexpr int weights() const {
    return kGroupSize * (coding.scales == ScaleType::kNested ? kSpanGroups : 1);
  }
  constexpr size_t bytes_of(size_t count) const { return count / weights() * bytes; }
  constexpr int value(int code) const { return coding.tabled ? values[code] : code - coding.zero(); }
};

inline constexpr auto kBlockTypes = [] {
  using enum BlockType::Id;
  using enum ScaleType;
  using Values = std::array<int8_t, 16>;
  constexpr Values kIQ2 = {8, 25, 43, 0, -8, -25, -43};
  constexpr Values kIQ3Xxs = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
  constexpr Values kIQ3S = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
  constexpr Values kIQ4 = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  constexpr Values kTwiceE2M1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  constexpr BlockCoding kTabled3{.bits = 3, .scales = kNested, .parts = 2, .tabled = true};
  constexpr BlockCoding kTabled4{.scales = kNested, .tabled = true};
  return std::to_array<BlockType>({
      {kQ4_0, "Q4_0", 18, {}},
      {kQ4_1, "Q4_1", 20, {.offsets = true}},
      {kQ5_0, "Q5_0", 22, {.bits = 5}},
      {kQ5_1, "Q5_1", 24, {.bits = 5, .offsets = true}},
      {kQ8_0, "Q8_0", 34, {.bits = 8}},
      {kQ2_K, "Q2_K", 84, {.bits = 2, .scales = kNested, .offsets = true, .parts = 2}},
      {kQ3_K, "Q3_K", 110, {.bits = 3, .scales = kNested, .parts = 2}},
      {kQ4_K, "Q4_K", 144, {.scales = kNested, .offsets = true}},
      {kQ5_K, "Q5_K", 176, {.bits = 5, .scales = kNested, .offsets = true}},
      {kQ6_K, "Q6_K", 210, {.bits = 6, .scales = kNested, .parts = 2}},
      {kIQ2_XXS, "IQ2_XXS", 66, kTabled3, kIQ2, 0.125F},
      {kIQ2_XS, "IQ2_XS", 74, kTabled3, kIQ2, 0.125F},
      {kIQ2_S, "IQ2_S", 82, kTabled3, kIQ2, 0.125F},
      {kIQ3_XXS, "IQ3_XXS", 98, kTabled4, kIQ3Xxs, 0.25F},
      {kIQ3_S, "IQ3_S", 110, kTabled4, kIQ3S},
      {kIQ4_NL, "IQ4_NL", 18, {.tabled = true}, kIQ4},
      {kIQ4_XS, "IQ4_XS", 136, kTabled4, kIQ4},
      {kMXFP4, "MXFP4", 17, {.scales = kBF16, .tabled = true}, kTwiceE2M1},
  });
}();

// Null for any other number.
constexpr const BlockType* find_block_type(uint32_t id) {
  for (const BlockType& type : kBlockTypes) {
    if (type.id == id) return &type;
  }
  return nullptr;
}

// Up to a span of a row, taken apart.
struct DecodedSpan {
  uint8_t codes[kSpanGroups][kGroupSize];
  uint16_t factors[kSpanGroups];  // the bits of each block's
  uint16_t offsets[kSpanGroups];
  int8_t part_factors[2 * kSpanGroups];  // of nested scales, [group][part]
  int8_t part_offsets[2 * kSpanGroups];
};

void decode_span(const BlockType& type, const std::byte* blocks, int groups, DecodedSpan& span);
void dequantize_span(const BlockType& type, const DecodedSpan& span, std::span<float> weights);

// As many whole blocks as fill `weights`.
void dequantize_blocks(const BlockType& type, const std::byte* blocks, std::span<float> weights);

}  // namespace krait
