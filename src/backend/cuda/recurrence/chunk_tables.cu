#include "backend/cuda/recurrence/chunk_tables.h"

#include <algorithm>

#include "backend/cuda/recurrence/chunk_overlaps.h"

namespace krait::cuda {
namespace {

constexpr int kTableWarps = 4;

// A warp's shared memory.
struct TableMemory {
  static constexpr int kPitch = kChunkTokens + 8;  // so that a tile's rows fall into different banks

  alignas(16) float system[kChunkTokens][kPitch];  // of the delta rule, and then its solution
  float decays[kDeltaChunkKeyDim];
  float key_factors[kChunkTokens];
  float query_factors[kChunkTokens];
  float logs[kChunkTokens];  // log2 w_i
  float strengths[kChunkTokens];
};

// A warp has a chunk of one key head, and some of its value heads.
template <bool kVectorDecay>
struct FindChunkTables {
  static constexpr int kThreads = kTableWarps * kWarpSize;
  static constexpr int kBlocksPerMultiprocessor = kVectorDecay ? 2 : 4;
  Recurrence op;
  ChunkTableArray tables;
  int members;  // of a warp
  int shares;   // warps for a key head

  // What a value head's gates give this lane's token.
  struct TokenGates {
    float log = 0;  // of alpha, to the base 2
    float strength = 0;
  };

  KRAIT_DEVICE void run() const {
    const int index = block_index().x * kTableWarps + warp_index();
    const int chunk = index / (shares * op.shape.key_heads);
    if (chunk >= op.plan.chunks.count) return;
    const RunPiece& piece = op.plan.chunks.data[chunk];
    const int key_head = index / shares % op.shape.key_heads;
    const ChunkKeys keys{op, op.chunked_token(piece.run, piece.position) + key_head * op.shape.key_dim,
                         piece.run.row(piece.position),
                         std::min(piece.run.chunks_end - piece.position, int{kChunkTokens}), key_head};
    const int first_head = key_head * op.group + index % shares * members;
    const int end_head = std::min(first_head + members, (key_head + 1) * op.group);
    TableMemory& memory = shared_memory<TableMemory>()[warp_index()];
    prefetch_keys(keys);
    TokenGates next = gates_of(keys, first_head);

    ChunkOverlaps overlaps;
    if constexpr (kVectorDecay) {
      DecayedOverlaps(keys, overlaps).find(memory.decays);
    } else {
      find_plain_overlaps(keys, overlaps);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float key = key_factor(warp_sum<4>(overlaps.key_squares[i]));
      const float query = query_factor(warp_sum<4>(overlaps.query_squares[i]), op.shape.key_dim);
      memory.key_factors[keys.token_of(i)] = op.delta_rule ? key : 1;
      memory.query_factors[keys.token_of(i)] = op.delta_rule ? query : 1;
    }
#pragma unroll 1
    for (int head = first_head; head < end_head; ++head) {
      const TokenGates gates = next;
      if (head + 1 < end_head) next = gates_of(keys, head + 1);
      ChunkTables* out = tables.at(op, chunk, head);
      sync_warp();
      write_factors(gates, memory, out);
      sync_warp();
      write_mixing(overlaps, op.delta_rule ? 0 : op.skip[head], memory, out);
      if (op.delta_rule) write_solving(memory, out);
    }
  }

  KRAIT_DEVICE void prefetch_keys(const ChunkKeys& keys) const {
    if (lane_index() >= keys.count) return;
    const Bf16* query = keys.first + lane_index() * op.columns.chunked_width;
    for (int i = 0; i < op.shape.key_dim; i += 64) {
      prefetch(query + i);
      prefetch(query + op.columns.keys + i);
    }
    for (int i = 0; i < op.shape.key_dim && kVectorDecay; i += 32)
      prefetch(op.gates.steps.row(keys.first_row + lane_index()) + keys.key_head * op.shape.key_dim + i);
  }

  KRAIT_DEVICE TokenGates gates_of(const ChunkKeys& keys, int head) const {
    // As good as no state is left after it, and sums of such logs still differ exactly enough.
    constexpr float kLeastLog = -64;
    if (lane_index() >= keys.count) return {};
    const int row = keys.first_row + lane_index();
    const float beta = op.delta_rule ? sigmoid(op.gates.betas.row(row)[head]) : 0;
    if (kVectorDecay) return {0, beta};
    const float step = step_length(op.gates, op.gates.steps.row(row)[head] + op.gates.dt_bias[head]);
    const float log = -kLog2OfE * expf(op.gates.a_log[head]) * step;
    return {log < kLeastLog ? kLeastLog : log, op.delta_rule ? beta : step};
  }

  KRAIT_DEVICE void write_factors(const TokenGates& gates, TableMemory& memory, ChunkTables* out) const {
    const int token = lane_index();
    float log = gates.log;
#pragma unroll
    for (int distance = 1; distance < kChunkTokens && !kVectorDecay; distance *= 2) {
      const float earlier = shuffle(log, token - distance);
      log += token >= distance ? earlier : 0;
    }
    const float total = shuffle(log, kChunkTokens - 1);
    memory.logs[token] = log;
    memory.strengths[token] = gates.strength * memory.key_factors[token];
    out->outputs[token] = fast_exp2(log) * memory.query_factors[token];
    out->carries[token] = fast_exp2(total - log) * (op.delta_rule ? 1 : gates.strength);
    if (token == 0) out->decay = fast_exp2(total);
    if (op.delta_rule) out->recalls[token] = -fast_exp2(log) * memory.key_factors[token];
    if (kVectorDecay) store_as(load_as<Float4>(memory.decays + 4 * token), out->decays + 4 * token);
  }

  // It also leaves the delta rule's system: d_i + sum_j<i system_ij d_j = strength_i (v_i + recall_i S0 k_i).
  KRAIT_DEVICE void write_mixing(const ChunkOverlaps& overlaps, float skip, TableMemory& memory,
                                 ChunkTables* out) const {
    uint32_t pairs[kOctets][kOctets] = {};
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const int row = ChunkKeys::token_of(i);
      const float strength = memory.strengths[row] * memory.key_factors[row];
#pragma unroll
      for (int j = 0; j <= i; ++j) {
        const int first = j * kTokenOctet + ChunkOverlaps::own_column();
        Float2 system;
        Float2 mixing;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int column = first + e;
          const float weight = kVectorDecay ? 1 : fast_exp2(memory.logs[row] - memory.logs[column]);
          system[e] = overlaps.products[i][j][e] * weight * strength;
          mixing[e] = overlaps.products[i][j][2 + e] * weight *
                      (op.delta_rule ? memory.query_factors[row] : memory.strengths[column]);
          if (i == j) mixing[e] = column > row ? 0 : mixing[e] + (column == row ? skip : 0);
        }
        pairs[i][j] = pack_pair<Bf16>(mixing[0], mixing[1]);
        if (op.delta_rule) store_as(system, &memory.system[row][first]);
      }
    }
#pragma unroll
    for (int tile = 0; tile < 3; ++tile) {
      const int i = tile > 0 ? 2 : 0;
      const int j = tile > 1 ? 2 : 0;
      out->mixing[tile][lane_index()] = {pairs[i][j], pairs[i + 1][j], pairs[i][j + 1], pairs[i + 1][j + 1]};
    }
  }

  // By forward substitution in float32, a column in each lane.
  KRAIT_DEVICE static void write_solving(TableMemory& memory, ChunkTables* out) {
    sync_warp();
    const float strength = memory.strengths[lane_index()];
    float column[kChunkTokens];
#pragma unroll
    for (int i = 0; i < kChunkTokens; ++i) {
      column[i] = i == lane_index() ? strength : 0;
#pragma unroll
      for (int first = 0; first < i; first += 4) {
        const auto row = load_as<Float4>(&memory.system[i][first]);
#pragma unroll
        for (int j = first; j < first + 4; ++j) {
          if (j < i) column[i] = fmaf(-row[j - first], column[j], column[i]);
        }
      }
    }
    sync_warp();
#pragma unroll
    for (int i = 0; i < kChunkTokens; ++i) memory.system[i][lane_index()] = column[i];
    sync_warp();
    const auto pair = [&](int i, int j) {
      const auto two = load_as<Float2>(
          &memory.system[ChunkKeys::token_of(i)][j * kTokenOctet + ChunkOverlaps::own_column()]);
      return pack_pair<Bf16>(two[0], two[1]);
    };
#pragma unroll
    for (int tile = 0; tile < 3; ++tile) {
      const int i = tile > 0 ? 2 : 0;
      const int j = tile > 1 ? 2 : 0;
      out->solving[tile][lane_index()] = {pair(i, j), pair(i, j + 1), pair(i + 1, j), pair(i + 1, j + 1)};
    }
  }
};

}  // namespace

ChunkTableArray find_chunk_tables(Context& context, const Recurrence& op) {
  const size_t bytes = op.shape.vector_decay ? sizeof(ChunkTables)
                       : op.delta_rule       ? offsetof(ChunkTables, decays)
                                             : offsetof(ChunkTables, solving);
  const int heads = op.plan.chunks.count * op.shape.value_heads;
  const ChunkTableArray tables{context.scratch<std::byte>("chunk tables", bytes * heads),
                               static_cast<int>(bytes)};
  // Value heads share their overlaps as far as that leaves enough warps. Decayed keys must be written once.
  const int most_members = std::max(heads / (4 * kTableWarps * context.gpu.multiprocessors), 1);
  const int shares = op.shape.vector_decay ? 1 : ceil_div(op.group, most_members);
  const int members = ceil_div(op.group, shares);
  const Grid grid{ceil_div(op.plan.chunks.count * op.shape.key_heads * shares, kTableWarps)};
  constexpr size_t kSharedBytes = kTableWarps * sizeof(TableMemory);
  if (op.shape.vector_decay) {
    launch(context, FindChunkTables<true>{op, tables, members, shares}, grid, kSharedBytes);
  } else {
    launch(context, FindChunkTables<false>{op, tables, members, shares}, grid, kSharedBytes);
  }
  return tables;
}

}  // namespace krait::cuda
