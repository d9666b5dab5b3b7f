#pragma once

#include <cstddef>

#include "backend/cuda/kernel.h"
#include "backend/cuda/recurrence/recurrence.h"

// The recurrence a chunk at a time. With S0 the state before a chunk, and w_ij the product of the alphas
// after token j up to token i (w_i from the chunk's start, w_.j to its end):
//   D = solving (V + recalls K S0^T)        for the delta rule; Mamba-2 has D = V
//   Y = outputs Q S0^T + mixing D
//   S = decay S0 + (carries D)^T K
// The tables do not depend on the state, so all chunks find them at once, and a scan does the rest. Every w
// is at most 1 and nothing is divided by one, so any decay is safe. Vector alphas go into Q and two copies of
// K.
namespace krait::cuda {

inline constexpr int kTileSide = 16;
inline constexpr int kDeltaChunkKeyDim = 128;

// The tiles (0, 0), (1, 0) and (1, 1) of a lower triangular Bf16 matrix of a chunk's tokens, by lane.
using TriangleTiles = Words4[3][kWarpSize];
static_assert(kChunkTokens == 2 * kTileSide);

// Of one value head. A recurrence has only as much of it as it needs.
struct ChunkTables {
  TriangleTiles mixing;  // as first operands of multiply_tiles
  float outputs[kChunkTokens];
  float carries[kChunkTokens];
  alignas(32) float decay;

  alignas(32) TriangleTiles solving;  // transposed, as two second operands each
  float recalls[kChunkTokens];

  float decays[kDeltaChunkKeyDim];  // with vector alphas
};

// [chunks][value_heads] of them.
struct ChunkTableArray {
  std::byte* first;
  int bytes;  // of each

  KRAIT_DEVICE ChunkTables* at(const Recurrence& op, int chunk, int head) const {
    return reinterpret_cast<ChunkTables*>(first +
                                          (static_cast<size_t>(chunk) * op.shape.value_heads + head) * bytes);
  }
};

ChunkTableArray find_chunk_tables(Context& context, const Recurrence& op);

}  // namespace krait::cuda
