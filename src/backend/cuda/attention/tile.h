#pragma once

#include <cfloat>

#include "backend/cuda/attention/plan.h"
#include "backend/cuda/attention/read_kv.h"

// What the kernels on tensor cores have in common.
namespace krait::cuda {

inline constexpr int kWarpVectors = 16;

struct VectorPlace {
  KRAIT_DEVICE VectorPlace(const Attend& op, const TilePiece& tile, int vector)
      : row((tile.first_vector + vector) / op.group),
        head(tile.kv_head * op.group + (tile.first_vector + vector) % op.group) {}

  int row;
  int head;
};

// A warp's 16 query vectors of a piece, with kColumns elements of their results. A lane has two of the
// vectors, as multiply_tiles() gives them out. Those past the tile's last are computed, and not written.
template <class T, int kColumns>
class WarpTile {
 public:
  KRAIT_DEVICE WarpTile(const Attend& op, const TilePiece& piece, int first_vector)
      : op_(op), piece_(piece), vector_(first_vector + lane_index() / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int position = piece.position_of_row_0 + VectorPlace(op, piece, vector_ + 8 * half).row;
      last_seen_[half] = std::min(position, piece.end - 1);
    }
  }

  // Calls take(i, operand) for each 16 elements of the queries from `first` on, scaled.
  template <int kCount>
  KRAIT_DEVICE void read_queries(int first, const auto& take) const {
    const float* from[2];
    int count[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const VectorPlace place(op_, piece_, vector_ + 8 * half);
      from[half] = op_.queries.at(place.row, place.head) + first + lane_index() % 4 * 4;
      count[half] = vector_ + 8 * half < piece_.vectors ? op_.kv.keys.dim - first - lane_index() % 4 * 4 : 0;
    }
    Float4 quads[kCount][2];
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i)
      quads[i / 2][i % 2] = i / 2 * 16 < count[i % 2] ? load_as<Float4>(from[i % 2] + i / 2 * 16) : Float4{};
    const float factor = op_.score_factor();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto pair = [&](int half, int k) {
        return pack_pair<T>(factor * quads[i][half][k], factor * quads[i][half][k + 1]);
      };
      take(i, Words4{pair(0, 0), pair(1, 0), pair(0, 2), pair(1, 2)});
    }
  }

  // Turns the scores of the positions from `first` on into their weights, and rescales the sums to suit.
  template <int kTiles>
  KRAIT_DEVICE void weigh(Float4 (&scores)[kTiles], int first, Words4 (&weights)[kTiles / 2]) {
    if (first < op_.kv.first_position || first + 8 * kTiles - 1 > last_seen_[0]) mask(scores, first);
    float kept[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most[2] = {scores[0][2 * half], scores[0][2 * half + 1]};
#pragma unroll
      for (int i = 2; i < 2 * kTiles; ++i) most[i % 2] = fmaxf(most[i % 2], scores[i / 2][2 * half + i % 2]);
      const float peak = warp_max<4>(fmaxf(most[0], most[1]));
      const bool grows = peak > peak_[half] + kHeadroom;
      kept[half] = grows ? fast_exp2(peak_[half] - peak) : 1;
      peak_[half] = grows ? peak : peak_[half];
    }
    if (ballot(kept[0] != 1 || kept[1] != 1) != 0) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums[i / 4][i % 4] *= kept[i / 2 % 2];
    }
    float added[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int half = i % 2;
      const float low = fast_exp2(scores[i / 2][2 * half] - peak_[half]);
      const float high = fast_exp2(scores[i / 2][2 * half + 1] - peak_[half]);
      added[half] += low + high;
      weights[i / 4][i % 4] = pack_pair<T>(low, high);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) total_[half] = total_[half] * kept[half] + added[half];
  }

  // The sums are of the values' elements from `first` on.
  KRAIT_DEVICE void write(const Plan& plan, int first) const {
    const int column = first + lane_index() % 4 * 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = warp_sum<4>(total_[half]);
      const int vector = vector_ + 8 * half;
      if (vector >= piece_.vectors) continue;
      const VectorPlace place(op_, piece_, vector);
      float* to = op_.output.at(place.row, place.head);
      float factor = op_.kv.values.scale() * fast_inverse(total);
      if (piece_.partial >= 0) {
        const size_t index = static_cast<size_t>(piece_.partial) * plan.most_vectors + vector;
        if (column == 0) plan.partial_weights[index] = {peak_[half], total};
        to = plan.partial_sums + index * op_.kv.values.dim;
        factor = 1;
      }
      const bool gated = piece_.partial < 0 && op_.gates.data != nullptr;
      write_half(half, factor, gated ? op_.gates.at(place.row, place.head) + column : nullptr,
                 op_.kv.values.dim - column, to + column);
    }
  }

  Float4 sums[kColumns / 8] = {};

 private:
  // A peak may lag this far behind the largest score, so that the sums are seldom rescaled.
  static constexpr float kHeadroom = 6;

  template <int kTiles>
  KRAIT_DEVICE void mask(Float4 (&scores)[kTiles], int first) const {
    const int own = first + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const bool too_early = i < 4 && own + i % 2 < op_.kv.first_position;
      if (too_early || i / 4 * 8 + i % 2 > last_seen_[i / 2 % 2] - own) scores[i / 4][i % 4] = -INFINITY;
    }
  }

  KRAIT_DEVICE void write_half(int half, float factor, const float* gates, int count, float* to) const {
    constexpr int kBatch = std::min(kColumns / 16, 8);  // of gates in flight
#pragma unroll
    for (int first = 0; first < kColumns / 16; first += kBatch) {
      Float4 factors[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) factors[i] = {factor, factor, factor, factor};
      if (gates != nullptr) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (16 * (first + i) < count) factors[i] = load_as<Float4>(gates + 16 * (first + i));
        }
#pragma unroll
        for (int i = 0; i < 4 * kBatch; ++i) factors[i / 4][i % 4] = factor * sigmoid(factors[i / 4][i % 4]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int k = 0; k < 4; ++k) factors[i][k] *= sums[2 * (first + i) + k / 2][2 * half + k % 2];
        if (16 * (first + i) < count) store_as(factors[i], to + 16 * (first + i));
      }
    }
  }

  const Attend& op_;
  const TilePiece& piece_;
  int vector_;
  int last_seen_[2];  // positions
  float peak_[2] = {-FLT_MAX, -FLT_MAX};
  float total_[2] = {};  // of this lane's positions
};

// Calls work(piece) for each of the block's pieces.
KRAIT_DEVICE void for_own_pieces(const Plan& plan, const auto& work) {
  int index = block_index().x;
  do {
    const TilePiece& piece = plan.pieces[index];
    if (piece.vectors > 0) work(piece);
    index = piece.next;
  } while (index != 0);
}

}  // namespace krait::cuda
