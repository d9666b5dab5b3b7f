// Attention on the tensor cores of every GPU, in 99 KB of shared memory.
#include <algorithm>

#include "backend/cuda/attention/tile.h"

namespace krait::cuda {
namespace {

// Takes a page at a time. kParts warps share 16 queries: each has a part of their elements in its registers,
// and makes a part of their results. With kValueDim < kKeyDim, a value is the start of its key.
template <class T, int kKeyDim, int kValueDim, int kParts>
struct WarpAttention {
  static constexpr int kWarps = kParts == 1 ? 4 : 8;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kBlocksPerMultiprocessor = kParts == 1 ? 2 : 1;
  static constexpr bool kLatent = kValueDim < kKeyDim;
  static constexpr int kVectors = kWarps / kParts * kWarpVectors;
  static constexpr int kOctets = kPageTokens / kOctet;
  static constexpr int kOctetThreads = kThreads / kOctets;
  static constexpr int kOctetBytes = kOctet * kKeyDim * sizeof(T);
  static constexpr int kPartBytes = kOctets * kOctetBytes;
  static constexpr int kStageBytes = (kLatent ? 1 : 2) * kPartBytes;
  static constexpr int kScoreBytes = kParts == 1 ? 0 : kThreads * kOctets * sizeof(Float4);
  static constexpr int kDepths = kKeyDim / kParts / 16;
  static constexpr int kColumns = kValueDim / kParts;
  using Tile = WarpTile<T, kColumns>;

  Attend op;
  Plan plan;
  int stages;  // 2 or 3

  KRAIT_DEVICE bool widens() const { return std::is_same_v<T, Bf16> && is_float8(op.kv.type); }
  KRAIT_DEVICE static std::byte* stage(int index) {
    return shared_memory<std::byte>() + kScoreBytes + index * kStageBytes;
  }

  KRAIT_DEVICE void run() const {
    for_own_pieces(plan, [&](const Piece& piece) { attend_to(Piece(piece)); });
  }

  // Brings pages to shared memory. 8-bit codes wait in registers between the two calls.
  struct Loader {
    const WarpAttention& kernel;
    const Piece& piece;
    int thread = thread_index() % kOctetThreads;
    int octet = thread_index() / kOctetThreads;
    OctetCodes<kKeyDim, kOctetThreads> codes[kLatent ? 1 : 2];

    KRAIT_DEVICE void start(int first, int to_stage) {
      const PagedKv& kv = kernel.op.kv;
      if (first < piece.end) {
#pragma unroll
        for (int part = 0; part < (kLatent ? 1 : 2); ++part) {
          const OctetSource source =
              octet_source(kv, part == 0 ? kv.keys : kv.values, piece, first + octet * kOctet, thread);
          kernel.widens() ? codes[part].fetch(source)
                          : copy_octet<kKeyDim, kOctetThreads>(source, place(to_stage, part));
        }
      }
      commit_copies();
      if (const int ahead = first + 2 * kPageTokens; kernel.widens() && ahead < piece.end) {
        const std::byte* page = kv.page(piece.first_page, ahead, piece.kv_head);
        for (int byte = thread_index() * 64; byte < kv.head_bytes; byte += kThreads * 64)
          prefetch(page + byte);
      }
    }

    KRAIT_DEVICE void finish(int to_stage) const {
#pragma unroll
      for (int part = 0; part < (kLatent ? 1 : 2); ++part)
        codes[part].widen(kernel.op.kv.type, thread, place(to_stage, part));
    }

    KRAIT_DEVICE std::byte* place(int to_stage, int part) const {
      return stage(to_stage) + part * kPartBytes + octet * kOctetBytes;
    }
  };

  KRAIT_DEVICE void attend_to(const Piece& piece) const {
    const int first_vector = warp_index() / kParts * kWarpVectors;
    const int part = warp_index() % kParts;
    Loader loader{*this, piece};
    for (int i = 0; i < stages - 1; ++i) loader.start(piece.begin + i * kPageTokens, i);
    Tile tile(op, piece, first_vector);
    Words4 queries[kDepths];
    tile.template read_queries<kDepths>(part * kDepths * 16,
                                        [&](int i, const Words4& operand) { queries[i] = operand; });

    int current = 0;
    for (int first = piece.begin; first < piece.end; first += kPageTokens) {
      if (widens()) loader.finish(current);
      stages == 2 ? wait_for_copies<0>() : wait_for_copies<1>();
      sync_block();
      loader.start(first + (stages - 1) * kPageTokens, (current == 0 ? stages : current) - 1);
      if (first_vector < piece.vectors) {
        Float4 scores[kOctets] = {};
        multiply_keys(queries, stage(current) + part * kDepths * 2 * kMatrixBytes, scores);
        if constexpr (kParts > 1) add_parts(scores);
        Words4 weights[kOctets / 2];
        tile.weigh(scores, first, weights);
        multiply_values(weights, stage(current) + (kLatent ? 0 : kPartBytes) + part * kColumns * kChunkBytes,
                        tile);
      }
      current = current + 1 == stages ? 0 : current + 1;
    }
    tile.write(plan, part * kColumns);
    sync_block();
  }

  KRAIT_DEVICE static void multiply_keys(const Words4 (&queries)[kDepths], const std::byte* keys,
                                         Float4 (&scores)[kOctets]) {
    keys += lane_index() / 16 * kOctetBytes + lane_index() % 16 * kChunkBytes;
#pragma unroll
    for (int depth = 0; depth < kDepths; ++depth) {
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        const Words4 b = load_matrices(keys + octet * kOctetBytes + depth * 2 * kMatrixBytes);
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
    values += lane_index() / 16 * kOctetBytes + lane_index() % 16 * kChunkBytes;
#pragma unroll
    for (int octet = 0; octet < kOctets; octet += 2) {
#pragma unroll
      for (int chunk = 0; chunk < kColumns / 8; chunk += 2) {
        const Words4 b = load_matrices_transposed(values + octet * kOctetBytes + chunk * kMatrixBytes);
        multiply_tiles<T>(tile.sums[chunk], weights[octet / 2], b[0], b[2]);
        multiply_tiles<T>(tile.sums[chunk + 1], weights[octet / 2], b[1], b[3]);
      }
    }
  }
};

template <class T, int kKeyDim, int kValueDim, int kParts>
bool try_warps(Context& context, const Attend& op) {
  using Kernel = WarpAttention<T, kKeyDim, kValueDim, kParts>;
  if (op.kv.keys.dim > kKeyDim || op.kv.values.dim > kValueDim || (Kernel::kLatent && !op.kv.latent))
    return false;
  const int room = context.gpu.shared_bytes / Kernel::kBlocksPerMultiprocessor - Kernel::kScoreBytes;
  const int stages = is_float8(op.kv.type) ? 2 : std::min(room / Kernel::kStageBytes, 3);
  const int blocks = context.gpu.multiprocessors * Kernel::kBlocksPerMultiprocessor;
  const Plan plan = make_plan(context, op, {Kernel::kVectors, kPageTokens, blocks});
  launch(context, Kernel{op, plan, stages}, {blocks}, Kernel::kScoreBytes + stages * Kernel::kStageBytes);
  merge_pieces(context, op, plan);
  return true;
}

template <class T>
bool try_all_warps(Context& context, const Attend& op) {
  return try_warps<T, 64, 64, 1>(context, op) || try_warps<T, 128, 128, 1>(context, op) ||
         try_warps<T, 256, 256, 2>(context, op) || try_warps<T, 576, 512, 4>(context, op);
}

}  // namespace

bool attend_by_warps(Context& context, const Attend& op) {
  return op.kv.type == KvType::kF16 ? try_all_warps<F16>(context, op) : try_all_warps<Bf16>(context, op);
}

}  // namespace krait::cuda
