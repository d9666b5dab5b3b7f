#include <algorithm>

#include "backend/cuda/recurrence/chunk_state.h"

namespace krait::cuda {
namespace {

constexpr int kWarpsPerStrip = kPanelWidth / kTileSide;
constexpr int kLoaderThreads = 2 * kWarpSize;
constexpr int kMostScanStages = 4;

// Block (b, h, r) takes the b-th few strips of value head h through the chunks of run r. Its first warps hold
// the state and need nothing of each other, and the next ones load.
template <int kKeyDim, bool kDeltaRule, bool kVectorDecay = false>
struct ScanChunks {
  static constexpr int kThreads = kMostScanStrips * kWarpsPerStrip * kWarpSize + kLoaderThreads;
  static constexpr int kBlocksPerMultiprocessor = kKeyDim <= 128 ? 2 : 1;
  using Stage = ChunkStage<kKeyDim>;
  static constexpr int kStageBytes = kVectorDecay ? sizeof(Stage) : offsetof(Stage, carried_keys);
  static_assert(sizeof(float) * kMostScanStrips * kKeyDim * kPanelWidth <= size_t{2} * kStageBytes);

  Recurrence op;
  ChunkTableArray tables;
  int strips;  // of a block
  int stages;  // 2 or kMostScanStages

  struct Share {
    RunPlan run;
    int head;
    int first_strip;
    int strips;

    KRAIT_DEVICE int chunks() const { return ceil_div(run.chunked_count(), int{kChunkTokens}); }
    KRAIT_DEVICE void meet() const { sync_at(1, strips * kWarpsPerStrip * kWarpSize + kLoaderThreads); }
  };

  KRAIT_DEVICE void run() const {
    const int first_strip = block_index().x * strips;
    const Share share{op.plan.chunked_runs.data[block_index().z], block_index().y, first_strip,
                      std::min(strips, op.shape.value_stride() / kPanelWidth - first_strip)};
    const int loader = thread_index() - share.strips * kWarpsPerStrip * kWarpSize;
    if (loader < 0) return scan(share);
    if (loader < kLoaderThreads) load(share, loader);
  }

  KRAIT_DEVICE Stage& stage_of(int chunk) const {
    return *reinterpret_cast<Stage*>(shared_memory<std::byte>() + (chunk & (stages - 1)) * kStageBytes);
  }
  KRAIT_DEVICE int first_column(const Share& share) const {
    return share.head * op.shape.value_stride() + share.first_strip * kPanelWidth;
  }

  KRAIT_DEVICE void scan(const Share& share) const {
    const RunPlan& own = share.run;
    const int strip = warp_index() / kWarpsPerStrip;
    const int column = warp_index() * kTileSide;
    const SlotStrip home(op.shape, op.parts, own.slot, share.head / op.group, share.head % op.group,
                         share.head, share.first_strip + strip);
    ChunkState<kKeyDim, kDeltaRule> state;
    if (own.starts_empty == 0) state.read(home, column % kPanelWidth);
    const int pitch = op.columns.chunked_width;
    Bf16* out = op.chunked_token(own, own.chunks_begin) + op.columns.outputs + first_column(share) + column;
#pragma unroll 1
    for (int chunk = 0; chunk < share.chunks(); ++chunk, out += kChunkTokens * pitch) {
      share.meet();
      state.advance(stage_of(chunk), column, kVectorDecay, out, pitch);
    }

    float* floats = shared_memory<float>() + strip * kKeyDim * kPanelWidth;
    share.meet();
    state.write(floats + column % kPanelWidth);
    share.meet();
    if (column % kPanelWidth != 0) return;
    home.write(own.chunks_end, [&]<class Piece>(Piece, int key, int first) {
      return Piece::from_floats(floats + key * kPanelWidth + first);
    });
  }

  KRAIT_DEVICE void load(const Share& share, int loader) const {
#pragma unroll 1
    for (int chunk = 0; chunk < share.chunks() + stages - 1; ++chunk) {
      if (chunk >= stages - 1) {
        stages == 2 ? wait_for_copies<0>() : wait_for_copies<kMostScanStages - 2>();
        share.meet();
      }
      if (chunk < share.chunks()) start_loading(share, chunk, loader);
      commit_copies();
    }
    share.meet();
    share.meet();
  }

  KRAIT_DEVICE void start_loading(const Share& share, int chunk, int loader) const {
    Stage& stage = stage_of(chunk);
    const int count = share.run.chunked_count() - chunk * kChunkTokens;
    const Bf16* first = op.chunked_token(share.run, share.run.chunks_begin + chunk * kChunkTokens);
    const Bf16* queries = first + share.head / op.group * kKeyDim;
    copy_rows<kKeyDim>(queries, count, stage.queries, loader);
    copy_rows<kKeyDim>(queries + op.columns.keys, count, stage.keys, loader);
    if (kVectorDecay)
      copy_rows<kKeyDim>(queries + op.columns.carried_keys, count, stage.carried_keys, loader);
    const Bf16* values = first + op.columns.values + first_column(share);
    share.strips == 1 ? copy_rows<kPanelWidth>(values, count, stage.values, loader)
                      : copy_rows<kMostScanStrips * kPanelWidth>(values, count, stage.values, loader);
    const auto* from =
        reinterpret_cast<const Words4*>(tables.at(op, share.run.first_chunk + chunk, share.head));
    for (int i = loader; i < tables.bytes / 16; i += kLoaderThreads)
      copy_async(reinterpret_cast<Words4*>(&stage.tables) + i, from + i);
  }

  // Rows from `count` on become zeros.
  template <int kWidth>
  KRAIT_DEVICE void copy_rows(const Bf16* from, int count, auto& to, int loader) const {
    constexpr int kPerRow = kWidth / 8;
    constexpr int kRowsAtOnce = kLoaderThreads / kPerRow;
    const int first = loader / kPerRow;
    const int column = loader % kPerRow * 8;
    from += first * op.columns.chunked_width + column;
#pragma unroll
    for (int row = 0; row < kChunkTokens; row += kRowsAtOnce)
      copy_async(&to[first + row][column], from + row * op.columns.chunked_width, first + row < count);
  }
};

template <class Kernel>
void launch_scan(Context& context, const Recurrence& op) {
  const ChunkTableArray tables = find_chunk_tables(context, op);
  const int head_strips = op.shape.value_stride() / kPanelWidth;
  const int heads = op.shape.value_heads * op.plan.chunked_runs.count;
  // Strips that share a block load their keys once, but a scan's time is that of its busiest multiprocessor.
  const int strips = heads * head_strips <= context.gpu.multiprocessors ? 1 : kMostScanStrips;
  const int stages = kMostScanStages * Kernel::kStageBytes <= context.gpu.shared_bytes ? kMostScanStages : 2;
  launch(context, Kernel{op, tables, strips, stages},
         {ceil_div(head_strips, strips), op.shape.value_heads, op.plan.chunked_runs.count},
         stages * Kernel::kStageBytes);
}

}  // namespace

bool has_chunk_kernels(const Context& context, const Recurrence& op) {
  const int dim = op.shape.key_dim;
  return !context.exact && (op.delta_rule ? dim == kDeltaChunkKeyDim : dim == 64 || dim == 128 || dim == 256);
}

void scan_chunks(Context& context, const Recurrence& op) {
  if (op.shape.vector_decay) return launch_scan<ScanChunks<kDeltaChunkKeyDim, true, true>>(context, op);
  if (op.delta_rule) return launch_scan<ScanChunks<kDeltaChunkKeyDim, true>>(context, op);
  if (op.shape.key_dim == 64) return launch_scan<ScanChunks<64, false>>(context, op);
  if (op.shape.key_dim == 128) return launch_scan<ScanChunks<128, false>>(context, op);
  launch_scan<ScanChunks<256, false>>(context, op);
}

}  // namespace krait::cuda
