// Attention on the tensor cores of every GPU, in 99 KB of shared memory.
#include <algorithm>

#include "backend/cuda/attention/page_loader.h"

namespace krait::cuda {

// A team of warps shares 16 queries: each warp has a part of their elements in its registers, and makes a
// part of their results. Small teams read shared memory less often for a query, and large ones finish a page
// sooner.
template <int kMostKeyDim, int kMostValueDim, int kTeamWarps, int kBlockWarps = 8, int kResidentBlocks = 1>
struct WarpLayout {
  static constexpr int kKeyDim = kMostKeyDim;
  static constexpr int kValueDim = kMostValueDim;
  static constexpr int kTeam = kTeamWarps;
  static constexpr int kWarps = kBlockWarps;
  static constexpr int kBlocks = kResidentBlocks;  // on a multiprocessor
  static constexpr int kVectors = kWarps / kTeam * kWarpVectors;
  static constexpr bool kLatent = kValueDim > 256;  // only values that are the start of their keys fit
};

// Takes a page at a time. `Stored` is Bf16, F16 or Codes.
template <class Stored, class Layout>
struct WarpAttention {
  static constexpr int kThreads = Layout::kWarps * kWarpSize;
  static constexpr int kBlocksPerMultiprocessor = Layout::kBlocks;
  static constexpr bool kAwaitsTurn = true;
  static constexpr int kParts = Layout::kTeam;
  static constexpr int kDepths = Layout::kKeyDim / kParts / 16;
  static constexpr int kColumns = Layout::kValueDim / kParts;
  static constexpr int kOctets = kPageTokens / kOctet;
  static constexpr int kScoreBytes = kParts == 1 ? 0 : kThreads * kOctets * sizeof(Float4);
  using T = OperandOf<Stored>;
  using Tile = WarpTile<T, kColumns>;
  using Loader = PageLoader<Stored, Layout::kKeyDim, Layout::kLatent ? 0 : Layout::kValueDim, kThreads>;
  static constexpr int kKeyOctetBytes = Loader::kKeyOctetBytes;
  static constexpr int kValueOctetBytes = Loader::kValueOctetBytes;

  Attend op;
  Plan plan;
  int stages;  // 2 or 3

  KRAIT_DEVICE static std::byte* stage(int index) {
    return shared_memory<std::byte>() + kScoreBytes + index * Loader::kBytes;
  }

  KRAIT_DEVICE void run() const {
    for_own_pieces(plan, [&](const TilePiece& piece) { attend_to(piece); });
  }

  KRAIT_DEVICE void attend_to(const TilePiece& piece) const {
    const int first_vector = warp_index() / kParts * kWarpVectors;
    const int part = warp_index() % kParts;
    const bool has_vectors = first_vector < piece.vectors;
    const int end = piece.end;
    Loader loader(op.kv, piece);
    Tile tile(op, piece, first_vector);
    if (piece.begin + (stages - 1) * kPageTokens > piece.first_new) await_turn();
#pragma unroll 1
    for (int i = 0; i < stages - 1; ++i) loader.start_next(stage(i));
    await_turn();
    Words4 queries[kDepths];
    tile.template read_queries<kDepths>(part * kDepths * 16,
                                        [&](int i, const Words4& operand) { queries[i] = operand; });

    int current = 0;
    for (int first = piece.begin; first < end; first += kPageTokens) {
      loader.finish(stage(current), stages - 2);
      sync_block();
      loader.start_next(stage((current == 0 ? stages : current) - 1));
      if (has_vectors) {
        Float4 scores[kOctets] = {};
        multiply_keys(queries, stage(current) + part * kDepths * 2 * kMatrixBytes, scores);
        if constexpr (kParts > 1) add_parts(scores);
        Words4 weights[kOctets / 2];
        tile.weigh(scores, first, weights);
        multiply_values(weights, stage(current) + Loader::kValuesOffset + part * kColumns * kChunkBytes,
                        tile);
      }
      current = current + 1 == stages ? 0 : current + 1;
    }
    tile.write(plan, part * kColumns);
    sync_block();
  }

  KRAIT_DEVICE static void multiply_keys(const Words4 (&queries)[kDepths], const std::byte* keys,
                                         Float4 (&scores)[kOctets]) {
    keys += lane_index() / 16 * kKeyOctetBytes + lane_index() % 16 * kChunkBytes;
#pragma unroll
    for (int depth = 0; depth < kDepths; ++depth) {
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        const Words4 b = load_matrices(keys + octet * kKeyOctetBytes + depth * 2 * kMatrixBytes);
        multiply_tiles<T>(scores[octet], queries[depth], b[0], b[1]);
        multiply_tiles<T>(scores[octet + 1], queries[depth], b[2], b[3]);
      }
    }
  }

  // The warps add in the same order, and so agree on every weight.
  KRAIT_DEVICE static void add_parts(Float4 (&scores)[kOctets]) {
    const int team = warp_index() / kParts;
    Float4* shared = shared_memory<Float4>() + team * kParts * kOctets * kWarpSize + lane_index();
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      shared[(warp_index() % kParts * kOctets + octet) * kWarpSize] = scores[octet];
    sync_at(1 + team, kParts * kWarpSize);
#pragma unroll
    for (int i = 0; i < kParts * kOctets; ++i) {
      const Float4 other = shared[i * kWarpSize];
#pragma unroll
      for (int k = 0; k < 4; ++k)
        scores[i % kOctets][k] = i < kOctets ? other[k] : scores[i % kOctets][k] + other[k];
    }
  }

  KRAIT_DEVICE static void multiply_values(const Words4 (&weights)[kOctets / 2], const std::byte* values,
                                           Tile& tile) {
    values += lane_index() / 16 * kValueOctetBytes + lane_index() % 16 * kChunkBytes;
#pragma unroll
    for (int octet = 0; octet < kOctets; octet += 2) {
#pragma unroll
      for (int chunk = 0; chunk < kColumns / 8; chunk += 2) {
        const Words4 b = load_matrices_transposed(values + octet * kValueOctetBytes + chunk * kMatrixBytes);
        multiply_tiles<T>(tile.sums[chunk], weights[octet / 2], b[0], b[2]);
        multiply_tiles<T>(tile.sums[chunk + 1], weights[octet / 2], b[1], b[3]);
      }
    }
  }
};

namespace {

// Declines unless some run has more than `least_vectors` for a head of the cache.
template <class Stored, class Layout>
bool try_warps(Context& context, const Attend& op, int least_vectors = 0) {
  using Kernel = WarpAttention<Stored, Layout>;
  if (op.kv.keys.dim > Layout::kKeyDim || op.kv.values.dim > Layout::kValueDim ||
      (Layout::kLatent && !op.kv.latent) || most_vectors_of_a_run(context, op) <= least_vectors)
    return false;
  const int room = context.gpu.shared_bytes / Layout::kBlocks - Kernel::kScoreBytes;
  const int stages = std::min(room / Kernel::Loader::kBytes, Kernel::Loader::kMostStages);
  const int blocks = context.gpu.multiprocessors * Layout::kBlocks;
  const Plan plan = make_plan(context, op, {Layout::kVectors, kPageTokens, blocks});
  launch(context, Kernel{op, plan, stages}, {blocks}, Kernel::kScoreBytes + stages * Kernel::Loader::kBytes);
  merge_pieces(context, op, plan);
  return true;
}

template <class Stored>
bool try_all_warps(Context& context, const Attend& op) {
  using Few256 = WarpLayout<256, 256, 2>;
  using FewLatent = WarpLayout<576, 512, 4>;
  if (try_warps<Stored, WarpLayout<64, 64, 1, 4, 3>>(context, op) ||
      try_warps<Stored, WarpLayout<128, 128, 1, 4, 2>>(context, op))
    return true;
  if constexpr (!std::is_same_v<Stored, Codes>) {
    if (try_warps<Stored, WarpLayout<192, 128, 1>>(context, op)) return true;  // expanded latents
  }
  return try_warps<Stored, WarpLayout<256, 256, 1>>(context, op, Few256::kVectors) ||
         try_warps<Stored, Few256>(context, op) ||
         try_warps<Stored, WarpLayout<576, 512, 2>>(context, op, FewLatent::kVectors) ||
         try_warps<Stored, FewLatent>(context, op);
}

}  // namespace

bool attend_by_warps(Context& context, const Attend& op) {
  if (is_float8(op.kv.type)) return try_all_warps<Codes>(context, op);
  return op.kv.type == KvType::kF16 ? try_all_warps<F16>(context, op) : try_all_warps<Bf16>(context, op);
}

}  // namespace krait::cuda
