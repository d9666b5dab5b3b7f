#pragma once

#include "backend/cuda/recurrence/chunk_tables.h"
#include "backend/cuda/recurrence/state_strip.h"

namespace krait::cuda {

inline constexpr int kMostScanStrips = 2;  // of a block

// A chunk in shared memory. Its rows are padded so that eight of them fall into different banks.
template <int kKeyDim>
struct ChunkStage {
  using Keys = Bf16[kChunkTokens][kKeyDim + 8];

  alignas(32) Keys queries;
  Keys keys;
  Bf16 values[kChunkTokens][kMostScanStrips * kPanelWidth + 8];
  ChunkTables tables;
  Keys carried_keys;  // only with vector alphas
};

// kTileSide value columns of a state, in a warp's registers from the first chunk to the last. They are the
// sums of the update, and rounded to Bf16 they are an operand of the next chunk as they lie.
template <int kKeyDim, bool kDeltaRule>
class ChunkState {
  using Stage = ChunkStage<kKeyDim>;

 public:
  // `column` counts from the strip's first.
  KRAIT_DEVICE void read(const SlotStrip& strip, int column) {
    const float scale = *strip.scale;
    with_state_element(strip.shape.format.type, [&]<class T>(T) {
      const T* elements = reinterpret_cast<const T*>(strip.elements) + column;
      for_elements([&](float& element, int place) { element = to_float(elements[place]) * scale; });
    });
  }

  // To [kKeyDim][kPanelWidth].
  KRAIT_DEVICE void write(float* out) {
    for_elements([&](float& element, int place) { out[place] = element; });
  }

  // `column` counts from the stage's first. The chunk's outputs go to `out`, in rows `pitch` apart.
  KRAIT_DEVICE void advance(const Stage& stage, int column, bool vector_decay, Bf16* out, int pitch) {
    Float4 outputs[2][2] = {};  // [tokens / 16][values / 8]
    Float4 recalled[4] = {};    // transposed, [tokens / 8]
    project(stage, outputs, recalled);

    Words4 deltas[2];  // transposed, [tokens / 16]
#pragma unroll
    for (int m = 0; m < 2; ++m)
      deltas[m] =
          load_matrices_transposed(&stage.values[m * kTileSide + paired_row()][column + paired_column()]);
    Float4 exact[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const Float2 low = unpack_pair<Bf16>(deltas[n / 2][n % 2 * 2]);
      const Float2 high = unpack_pair<Bf16>(deltas[n / 2][n % 2 * 2 + 1]);
      exact[n] = {low[0], low[1], high[0], high[1]};
    }
    if constexpr (kDeltaRule) solve(stage.tables, recalled, exact, deltas);
    update(stage, vector_decay, exact);
    mix(stage.tables, deltas, outputs, out + own_row() * pitch + own_column(), pitch);
  }

 private:
  KRAIT_DEVICE static int own_row() { return lane_index() / 4; }
  KRAIT_DEVICE static int own_column() { return lane_index() % 4 * 2; }
  // Where a lane points load_matrices in a tile, to get its quarters column by column, or row by row.
  KRAIT_DEVICE static int stacked_row() { return lane_index() % kTileSide; }
  KRAIT_DEVICE static int stacked_column() { return lane_index() / kTileSide * 8; }
  KRAIT_DEVICE static int paired_row() { return lane_index() / kTileSide * 8 + lane_index() % 8; }
  KRAIT_DEVICE static int paired_column() { return lane_index() / 8 % 2 * 8; }

  // Two neighbouring tiles of sums as one first operand.
  KRAIT_DEVICE static Words4 as_operand(const Float4* sums) {
    return {pack_pair<Bf16>(sums[0][0], sums[0][1]), pack_pair<Bf16>(sums[0][2], sums[0][3]),
            pack_pair<Bf16>(sums[1][0], sums[1][1]), pack_pair<Bf16>(sums[1][2], sums[1][3])};
  }

  KRAIT_DEVICE static Float2 column_factors(const float* factors, int tile) {
    return load_as<Float2>(factors + 8 * tile + own_column());
  }

  KRAIT_DEVICE void for_elements(const auto& body) {
#pragma unroll
    for (int n = 0; n < kKeyDim / 8; ++n) {
#pragma unroll
      for (int e = 0; e < 4; ++e)
        body(sums_[n][e], (8 * n + own_column() + e % 2) * kPanelWidth + own_row() + e / 2 * 8);
    }
  }

  KRAIT_DEVICE void project(const Stage& stage, Float4 (&outputs)[2][2], Float4 (&recalled)[4]) const {
#pragma unroll
    for (int key = 0; key < kKeyDim; key += kTileSide) {
      const Words4 state = as_operand(&sums_[key / 8]);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        if constexpr (kDeltaRule) {
          const Words4 keys = load_matrices(&stage.keys[m * kTileSide + paired_row()][key + paired_column()]);
          multiply_tiles<Bf16>(recalled[2 * m], state, keys[0], keys[1]);
          multiply_tiles<Bf16>(recalled[2 * m + 1], state, keys[2], keys[3]);
        }
        const Words4 queries =
            load_matrices(&stage.queries[m * kTileSide + stacked_row()][key + stacked_column()]);
        multiply_tiles<Bf16>(outputs[m][0], queries, state[0], state[2]);
        multiply_tiles<Bf16>(outputs[m][1], queries, state[1], state[3]);
      }
    }
  }

  // Turns the values into deltas.
  KRAIT_DEVICE static void solve(const ChunkTables& tables, const Float4 (&recalled)[4], Float4 (&exact)[4],
                                 Words4 (&deltas)[2]) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const Float2 factors = column_factors(tables.recalls, n);
#pragma unroll
      for (int e = 0; e < 4; ++e) exact[n][e] = fmaf(recalled[n][e], factors[e % 2], exact[n][e]);
    }
    const Words4 errors[] = {as_operand(exact), as_operand(exact + 2)};
#pragma unroll
    for (Float4& sums : exact) sums = {};
#pragma unroll
    for (int tile = 0; tile < 3; ++tile) {
      const Words4 solving = tables.solving[tile][lane_index()];
      multiply_tiles<Bf16>(exact[tile > 0 ? 2 : 0], errors[tile / 2], solving[0], solving[1]);
      multiply_tiles<Bf16>(exact[tile > 0 ? 3 : 1], errors[tile / 2], solving[2], solving[3]);
    }
    deltas[0] = as_operand(exact);
    deltas[1] = as_operand(exact + 2);
  }

  KRAIT_DEVICE void update(const Stage& stage, bool vector_decay, Float4 (&deltas)[4]) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const Float2 factors = column_factors(stage.tables.carries, n);
#pragma unroll
      for (int e = 0; e < 4; ++e) deltas[n][e] *= factors[e % 2];
    }
    const Words4 carried[] = {as_operand(deltas), as_operand(deltas + 2)};
    const float decay = stage.tables.decay;
#pragma unroll
    for (int n = 0; n < kKeyDim / 8; ++n) {
      const Float2 factors = vector_decay ? column_factors(stage.tables.decays, n) : Float2{decay, decay};
#pragma unroll
      for (int e = 0; e < 4; ++e) sums_[n][e] *= factors[e % 2];
    }
    const auto& keys = vector_decay ? stage.carried_keys : stage.keys;
#pragma unroll
    for (int m = 0; m < 2; ++m) {
#pragma unroll
      for (int key = 0; key < kKeyDim; key += kTileSide) {
        const Words4 own =
            load_matrices_transposed(&keys[m * kTileSide + stacked_row()][key + stacked_column()]);
        multiply_tiles<Bf16>(sums_[key / 8], carried[m], own[0], own[1]);
        multiply_tiles<Bf16>(sums_[key / 8 + 1], carried[m], own[2], own[3]);
      }
    }
  }

  KRAIT_DEVICE static void mix(const ChunkTables& tables, const Words4 (&deltas)[2], Float4 (&outputs)[2][2],
                               Bf16* out, int pitch) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      const Float2 factors{tables.outputs[m * kTileSide + own_row()],
                           tables.outputs[m * kTileSide + own_row() + 8]};
#pragma unroll
      for (int e = 0; e < 8; ++e) outputs[m][e / 4][e % 4] *= factors[e % 4 / 2];
#pragma unroll
      for (int k = 0; k <= m; ++k) {
        const Words4 mixing = tables.mixing[m + k][lane_index()];
        multiply_tiles<Bf16>(outputs[m][0], mixing, deltas[k][0], deltas[k][2]);
        multiply_tiles<Bf16>(outputs[m][1], mixing, deltas[k][1], deltas[k][3]);
      }
      const Words4 pairs = as_operand(outputs[m]);
#pragma unroll
      for (int i = 0; i < 4; ++i) store_as(pairs[i], out + (m * kTileSide + i % 2 * 8) * pitch + i / 2 * 8);
    }
  }

  Float4 sums_[kKeyDim / 8] = {};
};

}  // namespace krait::cuda
