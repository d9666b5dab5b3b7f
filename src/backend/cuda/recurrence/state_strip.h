#pragma once

#include <type_traits>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/recurrence.h"
#include "base/rounding.h"

// A strip is kPanelWidth value columns of a state, [key_dim][kPanelWidth], and a scale. An element is its
// stored value times the scale, which is 1 unless a finite element outgrows the type.
namespace krait::cuda {

template <class Body>
KRAIT_DEVICE void with_state_element(DType type, const Body& body) {
  if (type == DType::kF32) return body(float{});
  type == DType::kF16 ? body(F16{}) : body(Bf16{});
}

// How a warp shares out a strip: in pieces of 16 bytes, of which lane l has every 32nd from the l-th.
template <class T>
struct StripPiece {
  static constexpr bool kNarrow = !std::is_same_v<T, float>;
  static constexpr DType kType = std::is_same_v<T, F16> ? DType::kF16 : DType::kBF16;
  static constexpr int kValues = sizeof(Words4) / sizeof(T);
  static constexpr int kPerKey = kPanelWidth / kValues;
  static constexpr int kKeysAtOnce = kWarpSize / kPerKey;
  static_assert(!kNarrow || kValues == NoiseSite::kValuesPerDraw);

  float values[kValues];

  KRAIT_DEVICE static int first_key() { return lane_index() / kPerKey; }
  KRAIT_DEVICE static int first_column() { return lane_index() % kPerKey * kValues; }

  KRAIT_DEVICE static StripPiece widened(const Words4& words) {
    StripPiece piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kNarrow) {
        const Float2 pair = unpack_pair<T>(words[i]);
        piece.values[2 * i] = pair[0];
        piece.values[2 * i + 1] = pair[1];
      } else {
        piece.values[i] = std::bit_cast<float>(words[i]);
      }
    }
    return piece;
  }

  KRAIT_DEVICE static StripPiece from_floats(const float* floats) {
    StripPiece piece;
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      const auto four = load_as<Float4>(floats + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) piece.values[i + j] = four[j];
    }
    return piece;
  }

  // `column` counts from the head's first.
  KRAIT_DEVICE Words4 rounded(const NoiseSite& site, int key, int column) const {
    Words4 words;
    if constexpr (kNarrow) {
      const PhiloxWords noise = draw(site, key, column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = pack_pair<T>(round_stochastically(values[2 * i], kType, noise[i] & 0xFFFF),
                                round_stochastically(values[2 * i + 1], kType, noise[i] >> 16));
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = std::bit_cast<uint32_t>(values[i]);
    }
    return words;
  }

  KRAIT_DEVICE void multiply(float factor) {
#pragma unroll
    for (float& value : values) value *= factor;
  }

  KRAIT_DEVICE float largest_finite(float largest) const {
#pragma unroll
    for (const float value : values) largest = is_finite(value) ? fmaxf(largest, fabsf(value)) : largest;
    return largest;
  }

  // Of the strip, from each lane's largest finite element.
  KRAIT_DEVICE static float scale_for(float largest) {
    float power = 1;
    const float size = warp_max(largest);
    while (size > narrow_float(kType).largest * power) power *= 2;
    return power;
  }

 private:
  // NoiseSite::noise for all of a piece.
  KRAIT_DEVICE static PhiloxWords draw(const NoiseSite& site, int key, int column) {
    constexpr int kUsualRounds = NoiseSite{}.rounds;  // which are unrolled
    constexpr uint32_t kNearest = NoiseSite::kNearest * 0x10001U;
    if (site.rounds == kUsualRounds) return philox(site.counter(key, column), NoiseSite::kSeed, kUsualRounds);
    if (site.rounds == 0) return {kNearest, kNearest, kNearest, kNearest};
    return philox(site.counter(key, column), NoiseSite::kSeed, site.rounds);
  }
};

// One strip of a value head in a slot.
struct SlotStrip {
  const RecurrenceShape& shape;
  std::byte* elements;
  float* scale;
  int head;
  int first_column;

  KRAIT_DEVICE SlotStrip(const RecurrenceShape& sizes, const SlotParts& parts, int slot, int key_head,
                         int member, int head_index, int strip)
      : shape(sizes), head(head_index), first_column(strip * kPanelWidth) {
    std::byte* memory = parts.head(slot, key_head, member);
    elements = memory + first_column * shape.key_dim * (shape.format.type == DType::kF32 ? 4 : 2);
    scale = reinterpret_cast<float*>(memory + parts.scales) + strip;
  }

  KRAIT_DEVICE NoiseSite noise_site(int position) const {
    return {static_cast<uint32_t>(shape.layer), static_cast<uint32_t>(head), static_cast<uint32_t>(position),
            shape.format.philox_rounds};
  }

  // A warp stores the state that holds `position` tokens. source(piece type, key, column) gives a piece.
  KRAIT_DEVICE void write(int position, const auto& source) const {
    with_state_element(shape.format.type, [&]<class T>(T) {
      using Piece = StripPiece<T>;
      const int column = Piece::first_column();
      float power = 1;
      if constexpr (Piece::kNarrow) {
        float largest = 0;
        for (int key = Piece::first_key(); key < shape.key_dim; key += Piece::kKeysAtOnce)
          largest = source(Piece{}, key, column).largest_finite(largest);
        power = Piece::scale_for(largest);
      }
      const float inverse = 1 / power;
#pragma unroll 1
      for (int key = Piece::first_key(); key < shape.key_dim; key += Piece::kKeysAtOnce) {
        Piece piece = source(Piece{}, key, column);
        piece.multiply(inverse);
        store_as(piece.rounded(noise_site(position), key, first_column + column),
                 elements + sizeof(T) * (key * kPanelWidth + column));
      }
      if (lane_index() == 0) *scale = power;
    });
  }
};

}  // namespace krait::cuda
