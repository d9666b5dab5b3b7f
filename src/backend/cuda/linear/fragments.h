#pragma once

#include "backend/cuda/kernel.h"
#include "backend/cuda/linear/layout.h"

// Packed weights as the first operand of tensor cores, in bfloat16.
//
// In a step along a tile, lane 4 r + c holds the c-th quarter of the codes of rows 2 r and 2 r + 1, which the
// instruction takes for its rows r and r + 8. Each four codes of a lane go into one instruction, a slice. So
// the inputs of a step are summed out of order, and the second operand has to follow.
namespace krait::cuda {

// Two factors and two offsets as they are stored, for the lane's two rows.
template <Code kCode>
KRAIT_DEVICE Words4 load_scales(const Layout& layout, const std::byte* matrix, int row, int input) {
  if constexpr (bits_of(kCode) >= 16) return {};
  const size_t index = layout.scale_index(row, layout.span_of(input));
  const std::byte* factors = matrix + layout.factors_at;
  if (kCode == Code::kInt8 || (kCode == Code::kInt4 && layout.half_factors))
    return {load_as<uint32_t>(factors + sizeof(F16) * index)};
  using Two = Pack<uint32_t, 2>;
  const Two two = load_as<Two>(factors + sizeof(float) * index);
  const Two offsets = kCode == Code::kInt4 && layout.offsets_at != 0
                          ? load_as<Two>(matrix + layout.offsets_at + sizeof(float) * index)
                          : Two{};
  return {two[0], two[1], offsets[0], offsets[1]};
}

template <Code kCode>
struct LaneCodes {
  static constexpr int kCount = codes_per_lane(kCode);
  static constexpr int kLoads = kCount * bits_of(kCode) / 128;
  static constexpr int kSlices = kCount / 4;
  // Weights with more bits than bfloat16 are the sum of two.
  static constexpr int kPlanes = kCode == Code::kF32 || kCode == Code::kF16 ? 2 : 1;

  Words4 words[2][kLoads];  // for each of the two rows
  Words4 scales;

  // Makes the scales ready for slice(): floats for int8, and otherwise pairs of bfloat16.
  KRAIT_DEVICE void convert_scales(const Layout& layout) {
    if constexpr (bits_of(kCode) < 16) {
      auto values = std::bit_cast<Float4>(scales);
      if (kCode == Code::kInt8 || (kCode == Code::kInt4 && layout.half_factors)) {
        const Float2 factors = unpack_pair<F16>(scales[0]);
        values = {factors[0], factors[1], 0, 0};
      }
      if constexpr (kCode == Code::kInt8) {
        scales = std::bit_cast<Words4>(
            Float4{values[0], values[1], -kLiftedZero * values[0], -kLiftedZero * values[1]});
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) scales[i] = pack_pair<Bf16>(values[i], values[i]);
      }
    }
  }

  KRAIT_DEVICE Words4 slice(int index, int plane = 0) const {
    return {pair(0, 2 * index, plane), pair(1, 2 * index, plane), pair(0, 2 * index + 1, plane),
            pair(1, 2 * index + 1, plane)};
  }

  // Codes 2 index and 2 index + 1 of a row, as weights.
  KRAIT_DEVICE uint32_t pair(int row, int index, int plane = 0) const {
    constexpr uint32_t kOnes = 0x3F803F80;
    const auto word = [&](int at) { return words[row][at / 4][at % 4]; };
    if constexpr (kCode == Code::kBF16) {
      return word(index);
    } else if constexpr (kPlanes == 2) {
      const Float2 exact = kCode == Code::kF16
                               ? unpack_pair<F16>(word(index))
                               : Float2{std::bit_cast<float>(word(2 * index % (4 * kLoads))),
                                        std::bit_cast<float>(word((2 * index + 1) % (4 * kLoads)))};
      const uint32_t high = pack_pair<Bf16>(exact[0], exact[1]);
      const Float2 rounded = unpack_pair<Bf16>(high);
      return plane == 0 ? high : pack_pair<Bf16>(exact[0] - rounded[0], exact[1] - rounded[1]);
    } else if constexpr (kCode == Code::kFP8) {
      // The code's bits in a bfloat16's places are its value over 2^120, subnormal ones included.
      constexpr uint32_t kTwoTo120 = 0x7B807B80;
      const uint32_t bytes = pick_bytes(word(index / 2), 0, index % 2 == 0 ? 0x1404 : 0x3424);
      const uint32_t tiny = (bytes & 0x80008000) | (bytes >> 4 & 0x07F007F0);
      return multiply_add_pairs<Bf16>(multiply_add_pairs<Bf16>(tiny, kTwoTo120, 0), scales[row], 0);
    } else if constexpr (kCode == Code::kInt8) {
      const auto weight = [&](int byte) {
        const auto lifted = std::bit_cast<float>(pick_bytes(word(index / 2), 0x47000000, 0x7404 | byte << 4));
        return fmaf(lifted, std::bit_cast<float>(scales[row]), std::bit_cast<float>(scales[2 + row]));
      };
      return pack_pair<Bf16>(weight(index % 2 * 2), weight(index % 2 * 2 + 1));
    } else {
      // A nibble in the last bits of 128 is the code plus 136.
      constexpr uint32_t kMinus136 = 0xC308C308;
      const uint32_t lifted = (word(index / 4) >> 4 * (index % 4) & 0x000F000F) | 0x43004300;
      return multiply_add_pairs<Bf16>(multiply_add_pairs<Bf16>(lifted, kOnes, kMinus136), scales[row],
                                      scales[2 + row]);
    }
  }

 private:
  // An int8 code as the second byte of the float 2^15 is its value plus this.
  static constexpr float kLiftedZero = 32768 + 128;
};

// Calls body.template operator()<code>().
template <class Body>
constexpr void with_code(Code code, const Body& body) {
  switch (code) {
    case Code::kF32:
      return body.template operator()<Code::kF32>();
    case Code::kF16:
      return body.template operator()<Code::kF16>();
    case Code::kBF16:
      return body.template operator()<Code::kBF16>();
    case Code::kFP8:
      return body.template operator()<Code::kFP8>();
    case Code::kInt8:
      return body.template operator()<Code::kInt8>();
    case Code::kInt4:
      return body.template operator()<Code::kInt4>();
  }
}

}  // namespace krait::cuda
