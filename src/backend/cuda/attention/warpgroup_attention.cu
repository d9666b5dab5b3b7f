// Attention on Hopper. One warpgroup of a block fills a ring of slots with keys and values, and two multiply.
#include <algorithm>

#include "backend/cuda/attention/tile.h"
#include "backend/cuda/hardware/bulk_copy.h"
#include "backend/cuda/hardware/warpgroup.h"

namespace krait::cuda {

// A slot holds the keys or the values of kPositions. Each multiplying warpgroup has 64 queries of its own.
// With kLatent a value is the start of its key, and too wide for one: both score the same queries, and each
// makes half of their results.
template <class T, int kKeyDim, int kValueDim, bool kLatent>
struct WarpgroupAttention {
  static constexpr int kThreads = 3 * kWarpgroupSize;
  static constexpr bool kAwaitsTurn = true;
  static constexpr int kVectors = kLatent ? 64 : 128;
  static constexpr int kColumns = kLatent ? kValueDim / 2 : kValueDim;
  static constexpr int kPositions = kColumns > 128 ? 64 : 128;
  static constexpr int kKeyOctetBytes = kOctet * kKeyDim * sizeof(T);
  static constexpr int kValueOctetBytes = kOctet * (kLatent ? kKeyDim : kValueDim) * sizeof(T);
  static constexpr int kQueryBytes = kVectors / kOctet * kKeyOctetBytes;
  static constexpr int kSlotBytes = kPositions / kOctet * kKeyOctetBytes;
  static constexpr int kSlots = std::min(((226 << 10) - kQueryBytes) / kSlotBytes, 8);
  static constexpr int kWarpOctets = kPositions / 4 / kOctet;  // that one warp brings, all from one page
  using Tile = WarpTile<T, kColumns>;

  struct Shared {
    std::byte queries[kQueryBytes];
    std::byte slots[kSlots][kSlotBytes];
    PhaseBarrier filled[kSlots];
    PhaseBarrier freed[kSlots];
  };

  // A warp's place in the ring.
  struct Cursor {
    int slot = 0;
    int lap = 0;

    KRAIT_DEVICE std::byte* await_free() const {
      shared().freed[slot].wait_for(lap - 1);
      return shared().slots[slot];
    }
    KRAIT_DEVICE const std::byte* await_filled() const {
      shared().filled[slot].wait_for(lap);
      return shared().slots[slot];
    }
    // Once all its lanes are done with the slot, one of them reports.
    KRAIT_DEVICE void leave(const auto& report) {
      sync_warp();
      if (lane_index() == 0) report(slot);
      lap += slot + 1 == kSlots ? 1 : 0;
      slot = slot + 1 == kSlots ? 0 : slot + 1;
    }
    KRAIT_DEVICE void leave_free() {
      leave([](int own) { shared().freed[own].arrive(); });
    }
    KRAIT_DEVICE void leave_filled() {
      publish_to_products();
      leave([](int own) { shared().filled[own].arrive(); });
    }
  };

  Attend op;
  Plan plan;
  bool read_once;  // no two tiles share positions

  KRAIT_DEVICE static Shared& shared() { return *shared_memory<Shared>(); }

  KRAIT_DEVICE void run() const {
    if constexpr (kHasWarpgroups) {
      if (thread_index() < kSlots) {
        shared().filled[thread_index()].set_up(4);
        shared().freed[thread_index()].set_up(8);
      }
      sync_block();
      Cursor cursor;
      // From a shuffle, the compiler knows that all lanes have the same.
      const int warpgroup = shuffle(thread_index() / kWarpgroupSize, 0);
      if (warpgroup == 2) {
        lower_registers<88>();
        for_own_pieces(plan, [&](const Piece& piece) { bring(Piece(piece), cursor); });
      } else {
        raise_registers<208>();
        for_own_pieces(plan, [&](const Piece& piece) { multiply(piece, warpgroup, cursor); });
      }
    }
  }

  KRAIT_DEVICE void bring(const Piece& piece, Cursor& cursor) const {
    for (int first = piece.begin; first < piece.end; first += kPositions) {
      if (first + kPositions > piece.first_new) await_turn();
      const int own = first + warp_index() % 4 * kWarpOctets * kOctet;
      if (std::is_same_v<T, Bf16> && is_float8(op.kv.type)) {
        const int ahead = first + 2 * kPositions + warp_index() % 4 * kPageTokens;
        if (lane_index() == 0 && ahead < std::min(piece.end, first + 3 * kPositions))
          prefetch_bulk(op.kv.page(piece.first_page, ahead, piece.kv_head), op.kv.head_bytes);
        widen<kKeyDim>(op.kv.keys, piece, own, cursor);
        if constexpr (!kLatent) widen<kValueDim>(op.kv.values, piece, own, cursor);
      } else {
        copy<kKeyDim>(op.kv.keys, piece, own, cursor);
        if constexpr (!kLatent) copy<kValueDim>(op.kv.values, piece, own, cursor);
      }
    }
  }

  template <int kDim>
  KRAIT_DEVICE void copy(const KvPart& part, const Piece& piece, int first, Cursor& cursor) const {
    constexpr int kOctetBytes = kOctet * kDim * sizeof(T);
    const int offset = warp_index() % 4 * kWarpOctets * kOctetBytes;
    if (first >= op.kv.first_position && first + kWarpOctets * kOctet <= piece.end) {
      const std::byte* from = op.kv.page(piece.first_page, first, piece.kv_head) + part.octet_offset(first);
      std::byte* to = cursor.await_free() + offset;
      return cursor.leave([&](int slot) {
        shared().filled[slot].arrive_with_copy(to, from, kWarpOctets * kOctetBytes, read_once);
      });
    }
    std::byte* to = cursor.await_free() + offset;
#pragma unroll 1
    for (int octet = 0; octet < kWarpOctets; ++octet)
      copy_octet<kDim, kWarpSize>(octet_source(op.kv, part, piece, first + octet * kOctet, lane_index()),
                                  to + octet * kOctetBytes);
    commit_copies();
    wait_for_copies<0>();
    cursor.leave_filled();
  }

  template <int kDim>
  KRAIT_DEVICE void widen(const KvPart& part, const Piece& piece, int first, Cursor& cursor) const {
    constexpr int kOctetBytes = kOctet * kDim * sizeof(T);
    constexpr int kBatch = kLatent ? 1 : kWarpOctets;
#pragma unroll 1
    for (int octet = 0; octet < kWarpOctets; octet += kBatch) {
      OctetCodes<kDim, kWarpSize> codes[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        codes[i].fetch(octet_source(op.kv, part, piece, first + (octet + i) * kOctet, lane_index()));
      std::byte* to = cursor.await_free() + (warp_index() % 4 * kWarpOctets + octet) * kOctetBytes;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) codes[i].widen(op.kv.type, lane_index(), to + i * kOctetBytes);
    }
    cursor.leave_filled();
  }

  KRAIT_DEVICE void multiply(const Piece& piece, int warpgroup, Cursor& cursor) const {
    const int group_vector = kLatent ? 0 : 64 * warpgroup;
    const int begin = shuffle(piece.begin, 0);
    const int end = shuffle(piece.end, 0);
    if (shuffle(piece.vectors, 0) <= group_vector) {
      for (int slot = 0; slot < 2 * ceil_div(end - begin, kPositions); ++slot) {
        cursor.await_filled();
        cursor.leave_free();
      }
      return;
    }
    const int first_vector = group_vector + warp_index() % 4 * kWarpVectors;
    const int first_column = kLatent ? warpgroup * kColumns : 0;
    Tile tile(op, piece, first_vector);
    await_turn();
    stage_queries(tile, warpgroup, shared().queries + first_vector / kOctet * kKeyOctetBytes);
    const SharedOperand queries(shared().queries + group_vector / kOctet * kKeyOctetBytes, kMatrixBytes,
                                kKeyOctetBytes);

    for (int first = begin; first < end; first += kPositions) {
      const SharedOperand keys(cursor.await_filled(), kMatrixBytes, kKeyOctetBytes);
      Float4 scores[kPositions / 8];
      begin_products(scores);
#pragma unroll
      for (int byte = 0; byte < kKeyOctetBytes; byte += 2 * kMatrixBytes)
        start_product<T, kPositions>(scores, queries + byte, keys + byte, byte > 0);
      finish_products(scores);
      if constexpr (!kLatent) cursor.leave_free();

      Words4 weights[kPositions / 16];
      tile.weigh(scores, first, weights);

      constexpr int kWidth = std::min(kColumns, 128);
      const SharedOperand values(
          (kLatent ? shared().slots[cursor.slot] : cursor.await_filled()) + first_column * kChunkBytes,
          kValueOctetBytes, kMatrixBytes);
      begin_products(tile.sums, weights);
#pragma unroll
      for (int depth = 0; depth < kPositions / 16; ++depth) {
#pragma unroll
        for (int column = 0; column < kColumns; column += kWidth)
          start_product_transposed<T, kWidth>(tile.sums + column / 8, weights[depth],
                                              values + (2 * depth * kValueOctetBytes + column * kChunkBytes));
      }
      finish_products(tile.sums);
      cursor.leave_free();
    }
    tile.write(plan, first_column);
  }

  // `to` is for the warp's 16 queries. Warpgroups that share them take half of the elements each.
  KRAIT_DEVICE static void stage_queries(const Tile& tile, int warpgroup, std::byte* to) {
    constexpr int kDepths = kKeyDim / (kLatent ? 32 : 16);
    const auto meet = [&] {
      kLatent ? sync_at(1, 2 * kWarpgroupSize) : sync_at(1 + warpgroup, kWarpgroupSize);
    };
    const int first_depth = kLatent ? warpgroup * kDepths : 0;
    to += first_depth * 2 * kMatrixBytes + lane_index() * sizeof(uint32_t);
    meet();
    tile.template read_queries<kDepths>(16 * first_depth, [&](int depth, const Words4& operand) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        store_as(operand[i], to + i % 2 * kKeyOctetBytes + (2 * depth + i / 2) * kMatrixBytes);
    });
    publish_to_products();
    meet();
  }
};

namespace {

template <class T, int kKeyDim, int kValueDim, bool kLatent = false>
bool try_warpgroups(Context& context, const Attend& op) {
  using Kernel = WarpgroupAttention<T, kKeyDim, kValueDim, kLatent>;
  const auto fills = [](const KvPart& part, int dim) { return round_up(part.dim, kPanelWidth) == dim; };
  if (!fills(op.kv.keys, kKeyDim) || !fills(op.kv.values, kValueDim) || op.kv.latent != kLatent) return false;
  const int blocks = context.gpu.multiprocessors;
  const Plan plan = make_plan(context, op, {Kernel::kVectors, Kernel::kPositions, blocks});
  const bool read_once = plan.tile_count == std::ssize(context.runs) * op.kv.heads;
  launch(context, Kernel{op, plan, read_once}, {blocks}, sizeof(typename Kernel::Shared));
  merge_pieces(context, op, plan);
  return true;
}

template <class T>
bool try_all_warpgroups(Context& context, const Attend& op) {
  return try_warpgroups<T, 64, 64>(context, op) || try_warpgroups<T, 128, 128>(context, op) ||
         try_warpgroups<T, 192, 128>(context, op) || try_warpgroups<T, 256, 256>(context, op) ||
         try_warpgroups<T, 576, 512, true>(context, op);
}

}  // namespace

bool attend_by_warpgroups(Context& context, const Attend& op) {
  if (context.gpu.capability != 90) return false;
  return op.kv.type == KvType::kF16 ? try_all_warpgroups<F16>(context, op)
                                    : try_all_warpgroups<Bf16>(context, op);
}

}  // namespace krait::cuda
