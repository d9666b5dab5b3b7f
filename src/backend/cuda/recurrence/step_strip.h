#pragma once

#include "backend/cuda/recurrence/state_strip.h"

namespace krait::cuda {

// The records of the positions between two folds, in shared memory, as one warp sees them.
struct RingView {
  const float* keys;        // [length][key_stride]; at a fold, each with the vector alphas after it
  const float* key_alphas;  // at a fold the product of the vector alphas, or null
  float* deltas;            // [length][kPanelWidth]
  const float* alphas;      // [length]
};

// A warp's copy of a strip in shared memory, padded with zeros to key_stride rows. It is read from the slot
// once, and serves for tentative folds too. Each lane touches only its own pieces.
template <class T>
class StepStrip {
  using Piece = StripPiece<T>;

 public:
  KRAIT_DEVICE StepStrip(const SlotStrip& home, std::byte* memory)
      : home_(home), pieces_(reinterpret_cast<Words4*>(memory) + lane_index()) {}

  // The column whose sums this lane gets from project().
  KRAIT_DEVICE static int own_column() { return Piece::first_column() + Piece::first_key(); }

  KRAIT_DEVICE void start_loading(bool empty) {
    const int count = home_.shape.key_dim * Piece::kPerKey - lane_index();
    const int whole = empty ? 0 : home_.shape.key_dim / kPanelWidth * kTileKeys * kWarpSize;
#pragma unroll 1
    for (int first = 0; first < whole; first += kTileKeys * kWarpSize) {
#pragma unroll
      for (int i = 0; i < kTileKeys * kWarpSize; i += kWarpSize)
        copy_async(pieces_ + first + i, stored() + first + i);
    }
#pragma unroll 1
    for (int i = whole; i < key_stride() * Piece::kPerKey; i += kWarpSize)
      copy_async(pieces_ + i, stored() + (i < count ? i : -lane_index()), !empty && i < count);
    if (Piece::kNarrow && !empty) scale_ = load_fresh(home_.scale);
    if (!empty) return;
#pragma unroll 1
    for (int i = 0; i < count; i += kWarpSize) stored()[i] = {};
    if (lane_index() == 0) *home_.scale = 1;
  }

  // out[p * kWarpSize] = (S x)[own_column()] for each x of probes[kProbes][key_stride].
  template <int kProbes>
  KRAIT_DEVICE void project(const float* probes, float* out) const {
    float sums[kProbes][Piece::kValues] = {};
#pragma unroll 1
    for (int first = 0; first < key_stride(); first += kPanelWidth) {
#pragma unroll
      for (int i = 0; i < kTileKeys; ++i) {
        const Piece piece = Piece::widened(pieces_[place_of(first, i)]);
#pragma unroll
        for (int p = 0; p < kProbes; ++p) {
          const float x = probes[p * key_stride() + key_of(first, i)];
#pragma unroll
          for (int v = 0; v < Piece::kValues; ++v) sums[p][v] = fmaf(piece.values[v], x, sums[p][v]);
        }
      }
    }
#pragma unroll
    for (int p = 0; p < kProbes; ++p) out[p * kWarpSize] = sum_over_keys<Piece::kValues>(sums[p]) * scale_;
  }

  // Moves a full ring into the state, which then holds `position` tokens. `keeps` asks for the result here,
  // and `stores` in the slot.
  KRAIT_DEVICE void fold(const RingView& ring, int position, bool keeps, bool stores) {
    float weight = 1;
    for (int record = home_.shape.format.ring_length - 1; record >= 0; --record) {
      ring.deltas[record * kPanelWidth + own_column()] *= weight;
      weight *= ring.alphas[record];
    }
    sync_warp();
    // If the old state stays here, the new one is first written as if it needed no scale.
    float scale = 1;
    for (bool measures = Piece::kNarrow && keeps;; measures = true) {
      if constexpr (Piece::kNarrow) {
        if (measures) scale = measure(ring, weight);
      }
      const float largest = write(ring, weight, scale, position, keeps, stores);
      if (!Piece::kNarrow || measures || ballot(largest > narrow_float(Piece::kType).largest) == 0) break;
    }
    scale_ = scale;
    if (stores && lane_index() == 0) *home_.scale = scale;
  }

 private:
  static constexpr int kTileKeys = kPanelWidth / Piece::kKeysAtOnce;  // a lane's, of kPanelWidth keys
  using Tile = Piece[kTileKeys];

  KRAIT_DEVICE int key_stride() const { return home_.shape.key_stride(); }
  KRAIT_DEVICE Words4* stored() const { return reinterpret_cast<Words4*>(home_.elements) + lane_index(); }
  KRAIT_DEVICE static int key_of(int first, int i) {
    return first + i * Piece::kKeysAtOnce + Piece::first_key();
  }
  KRAIT_DEVICE static int place_of(int first, int i) { return first * Piece::kPerKey + i * kWarpSize; }

  // Each exchange halves the sums that a lane carries.
  template <int kCount>
  KRAIT_DEVICE static float sum_over_keys(float* sums) {
    if constexpr (kCount == 1) {
      return sums[0];
    } else {
      constexpr int kHalf = kCount / 2;
      const bool upper = (Piece::first_key() & kHalf) != 0;
#pragma unroll
      for (int i = 0; i < kHalf; ++i) {
        const float low = sums[i];
        const float high = sums[i + kHalf];
        sums[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, kHalf * Piece::kPerKey);
      }
      return sum_over_keys<kHalf>(sums);
    }
  }

  KRAIT_DEVICE void fold_tile(const RingView& ring, float weight, int first, Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kTileKeys; ++i) {
      tile[i] = Piece::widened(pieces_[place_of(first, i)]);
      tile[i].multiply(scale_ * (ring.key_alphas != nullptr ? ring.key_alphas[key_of(first, i)] : weight));
    }
#pragma unroll 2
    for (int record = 0; record < home_.shape.format.ring_length; ++record) {
      const Piece delta = Piece::from_floats(ring.deltas + record * kPanelWidth + Piece::first_column());
#pragma unroll
      for (int i = 0; i < kTileKeys; ++i) {
        const float key = ring.keys[record * key_stride() + key_of(first, i)];
#pragma unroll
        for (int v = 0; v < Piece::kValues; ++v)
          tile[i].values[v] = fmaf(delta.values[v], key, tile[i].values[v]);
      }
    }
  }

  // The scale that the folded strip needs.
  KRAIT_DEVICE float measure(const RingView& ring, float weight) const {
    float largest = 0;
#pragma unroll 1
    for (int first = 0; first < key_stride(); first += kPanelWidth) {
      Tile tile;
      fold_tile(ring, weight, first, tile);
#pragma unroll
      for (const Piece& piece : tile) largest = piece.largest_finite(largest);
    }
    return Piece::scale_for(largest);
  }

  // Returns the size of this lane's largest element.
  KRAIT_DEVICE float write(const RingView& ring, float weight, float scale, int position, bool keeps,
                           bool stores) const {
    const NoiseSite site = home_.noise_site(position);
    float largest = 0;
#pragma unroll 1
    for (int first = 0; first < key_stride(); first += kPanelWidth) {
      Tile tile;
      fold_tile(ring, weight, first, tile);
      if (Piece::kNarrow && scale != 1) {
        const float inverse = 1 / scale;
#pragma unroll
        for (Piece& piece : tile) piece.multiply(inverse);
      }
#pragma unroll
      for (int i = 0; i < kTileKeys; ++i) {
#pragma unroll
        for (const float value : tile[i].values) largest = fmaxf(largest, fabsf(value));
        const int key = key_of(first, i);
        const Words4 words = tile[i].rounded(site, key, home_.first_column + Piece::first_column());
        if (keeps && key < home_.shape.key_dim) pieces_[place_of(first, i)] = words;
        if (stores && key < home_.shape.key_dim) stored()[place_of(first, i)] = words;
      }
    }
    return largest;
  }

  SlotStrip home_;
  Words4* pieces_;
  float scale_ = 1;
};

}  // namespace krait::cuda
