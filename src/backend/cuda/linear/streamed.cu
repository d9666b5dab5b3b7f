// Products of few rows, at the speed of memory.
//
// A block keeps its rows' inputs in shared memory, as bfloat16, and goes through rounds of tiles. The warps
// of a round split each tile's inputs between them. Weights go straight to registers, a batch ahead of their
// use, and the first batch is on its way while the kernel before still runs.
#include <algorithm>

#include "backend/cuda/linear/fragments.h"
#include "backend/cuda/linear/product_parts.h"

namespace krait::cuda {
namespace {

constexpr int kStreamWarps = 8;
constexpr int kStreamThreads = kStreamWarps * kWarpSize;
constexpr int kStreamColumns = 16;  // of the second operand: one for each plane of each row
constexpr int kSegmentInputs = 8 * kWarpSize;

constexpr int batch_steps(Code code) { return code == Code::kF32 ? 2 : 4; }

// A product, and how blocks share it.
struct Stream {
  Product product;
  int end_block;  // its blocks follow those of the stream before
  int slices;     // blocks that take turns at the rounds of one share
  int rows;       // of a share
  int splits;     // warps for each tile
  int batches;    // of a warp in a round
  int rounds;
  int prefetched_rounds;
  int segments;
  int column_bytes;

  // Shared memory: sums [2][warps][columns][tile rows], squares [rows][segments], inputs [columns].
  static constexpr int kSquaresAt = 2 * kStreamWarps * kStreamColumns * kTileRows * sizeof(float);
  constexpr int inputs_at() const { return kSquaresAt + round_up<int>(sizeof(float) * rows * segments, 128); }
  constexpr int shared_bytes() const { return inputs_at() + rows * product.input.planes * column_bytes; }
};

// The work of one block.
class StreamBlock {
 public:
  KRAIT_DEVICE StreamBlock(const Stream& stream, const Share& share, int slice)
      : stream_(stream),
        product_(stream.product),
        layout_(stream.product.layout),
        share_(share),
        slice_(slice) {}

  template <Code kCode>
  KRAIT_DEVICE void run(bool awaits) const {
    using Codes = LaneCodes<kCode>;
    constexpr int kSteps = batch_steps(kCode);
    constexpr int kStepInputs = step_inputs(kCode);
    const int first_input = (warp_index() & (stream_.splits - 1)) * kSteps * kStepInputs;
    const int batch_inputs = stream_.splits * kSteps * kStepInputs;
    const int end_input = stream_.batches * batch_inputs;

    Codes codes[kSteps];
    int row = row_in(slice_);
#pragma unroll
    for (int i = 0; i < kSteps; ++i) load(row, first_input + i * kStepInputs, codes[i]);
    if (awaits) {
      prefetch_rounds();
      await_turn();
    }
    stage_inputs<kCode>();
    sync_block();

    const int columns = share_.count * product_.input.planes;
    const std::byte* inputs[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      inputs[half] = shared_memory<std::byte>() + stream_.inputs_at() + lane_index() % 4 * sizeof(Words4) +
                     std::min(8 * half + lane_index() / 4, columns - 1) * stream_.column_bytes;
    }
    int parity = 0;
    for (int round = slice_; round < stream_.rounds; round += stream_.slices, parity ^= 1) {
      Float4 sums[2] = {};
      const bool has_tile = row >= 0;
#pragma unroll 1
      for (int input = first_input; input < end_input; input += batch_inputs) {
        int next = input + batch_inputs;
        if (next >= end_input) {
          next = first_input;
          row = row_in(round + stream_.slices);
        }
#pragma unroll
        for (int i = 0; i < kSteps; ++i) {
          const int at = input + i * kStepInputs;
          if (has_tile && at < layout_.padded_inputs) multiply(codes[i], inputs, at, columns > 8, sums);
          load(row, next + i * kStepInputs, codes[i]);
        }
      }
      finish(round, parity, sums);
    }
  }

 private:
  KRAIT_DEVICE int first_tile(int round) const { return round * (kStreamWarps / stream_.splits); }

  // The first of the lane's two packed rows, or -1.
  KRAIT_DEVICE int row_in(int round) const {
    const int first = (first_tile(round) + warp_index() / stream_.splits) * kTileRows;
    return first < product_.weight_rows() ? packed_row(product_.output, first) + lane_index() / 4 * 2 : -1;
  }

  // Memory is often idle while the kernel before this one ends, and the cache can hold far more than
  // registers.
  KRAIT_DEVICE void prefetch_rounds() const {
    constexpr int kFetchBytes = 64;
    const int round_rows = first_tile(1) * kTileRows;
    for (int i = 0, round = slice_; i < stream_.prefetched_rounds && round < stream_.rounds;
         ++i, round += stream_.slices) {
      const int first = round * round_rows;
      const std::byte* from = share_.weights + static_cast<size_t>(first) * layout_.row_bytes;
      const int bytes = std::min(round_rows, layout_.rows - first) * layout_.row_bytes;
      for (int at = kFetchBytes * thread_index(); at < bytes; at += kFetchBytes * kStreamThreads)
        prefetch(from + at);
    }
  }

  template <Code kCode>
  KRAIT_DEVICE void load(int row, int step_input, LaneCodes<kCode>& codes) const {
    constexpr int kCount = LaneCodes<kCode>::kCount;
    if (row < 0 || step_input >= layout_.padded_inputs) return;
    // A lane past the end of the row takes its last codes again, and meets zeros.
    const int input = std::min(step_input + lane_index() % 4 * kCount, layout_.padded_inputs - kCount);
    const std::byte* from = share_.weights + static_cast<size_t>(row) * layout_.row_bytes +
                            static_cast<uint32_t>(input) / 8 * bits_of(kCode);
#pragma unroll
    for (int i = 0; i < 2 * LaneCodes<kCode>::kLoads; ++i)
      codes.words[i % 2][i / 2] = load_once(from + i % 2 * layout_.row_bytes + i / 2 * sizeof(Words4));
    codes.scales = load_scales<kCode>(layout_, share_.weights, row, input);
  }

  // Within a step, a column has the first eight inputs of each quarter, then the second eight of each, and so
  // on. The norm's division is left for the end, so one pass is enough.
  template <Code kCode>
  KRAIT_DEVICE void stage_inputs() const {
    constexpr int kAtOnce = 4;
    constexpr int kEights = codes_per_lane(kCode) / 8;
    const ProductInput& input = product_.input;
    const int32_t* order =
        kCode == Code::kInt4 || kCode == Code::kFP8 ? input_order(layout_, share_.weights) : nullptr;
    const int chunks = ceil_div(share_.count, kAtOnce);
#pragma unroll 1
    for (int task = warp_index(); task < stream_.segments * chunks; task += kStreamWarps) {
      const int segment = task % stream_.segments;
      const int first_row = task / stream_.segments * kAtOnce;
      const int eight = segment * kWarpSize + lane_index();
      const int place = eight / (4 * kEights) * 4 * kEights + eight % kEights * 4 + eight / kEights % 4;
      const Eight norm = eight_norm_weights(input.norm, layout_.inputs, order, 8 * eight);
      Eight values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first_row + i >= share_.count) continue;
        values[i] = eight_inputs(input_row(input, share_.row(first_row + i)) + share_.input_column,
                                 layout_.inputs, order, 8 * eight);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first_row + i < share_.count) stage(first_row + i, segment, place, norm, values[i]);
      }
    }
  }

  KRAIT_DEVICE void stage(int row, int segment, int place, const Eight& norm, Eight& values) const {
    const ProductInput& input = product_.input;
    if (input.norm.weight != nullptr) {
      const float squares = warp_sum(add_squares(values, 0));
      if (lane_index() == 0) squares_of(row)[segment] = squares;
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] *= norm[i];
    }
    std::byte* to = shared_memory<std::byte>() + stream_.inputs_at() +
                    row * input.planes * stream_.column_bytes + place * sizeof(Words4);
    store_as(take_rounded<Bf16>(values), to);
    if (input.planes == 2) store_as(take_rounded<Bf16>(values), to + stream_.column_bytes);
  }

  KRAIT_DEVICE float* squares_of(int row) const {
    return reinterpret_cast<float*>(shared_memory<std::byte>() + Stream::kSquaresAt) + row * stream_.segments;
  }

  template <Code kCode>
  KRAIT_DEVICE void multiply(LaneCodes<kCode>& codes, const std::byte* const (&inputs)[2], int input,
                             bool wide, Float4 (&sums)[2]) const {
    codes.convert_scales(layout_);
#pragma unroll
    for (int slice = 0; slice < LaneCodes<kCode>::kSlices; slice += 2) {
      const int at = static_cast<int>(sizeof(Bf16)) * (input + 16 * slice);
      const auto low = load_as<Words4>(inputs[0] + at);
      const auto high = wide ? load_as<Words4>(inputs[1] + at) : Words4{};
#pragma unroll
      for (int i = 0; i < 2 * LaneCodes<kCode>::kPlanes; ++i) {
        const Words4 weights = codes.slice(slice + i % 2, i / 2);
        multiply_tiles<Bf16>(sums[0], weights, low[i % 2 * 2], low[i % 2 * 2 + 1]);
        if (wide) multiply_tiles<Bf16>(sums[1], weights, high[i % 2 * 2], high[i % 2 * 2 + 1]);
      }
    }
  }

  // Adds up the warps' sums. Rounds alternate between two places for them, so one barrier is enough.
  KRAIT_DEVICE void finish(int round, int parity, const Float4 (&sums)[2]) const {
    auto* partials = shared_memory<float[kStreamColumns][kTileRows]>() + parity * kStreamWarps;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store_as(Float2{sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]},
               &partials[warp_index()][i / 2 * 8 + lane_index() % 4 * 2 + i % 2][lane_index() / 4 * 2]);
    }
    sync_block();
    const int planes = product_.input.planes;
    const int quads = kStreamWarps / stream_.splits * kTileRows / 4;
    // Warps take turns at this, so that none falls behind with its weights.
    const int first = (thread_index() + parity * kStreamThreads / 2) % kStreamThreads;
#pragma unroll 1
    for (int index = first; index < quads * share_.count; index += kStreamThreads) {
      const int quad = index % quads;
      const int own = index / quads;
      const int row = share_.row(own);
      float squares = 0;
      for (int i = 0; product_.input.norm.weight != nullptr && i < stream_.segments; ++i)
        squares += squares_of(own)[i];
      const float factor = row_factor(product_.input, row, squares);
      Float4 total{};
      for (int i = 0; i < stream_.splits * planes; ++i) {
        const int warp = quad / 4 * stream_.splits + (i >> (planes - 1));
        total =
            plus(total, load_as<Float4>(&partials[warp][own * planes + (i & (planes - 1))][quad % 4 * 4]));
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) total[j] *= factor;
      finish_outputs<true>(product_.output, product_.output.rows.row(row) + share_.output_column,
                           first_tile(round) * kTileRows + 4 * quad, total);
    }
  }

  const Stream& stream_;
  const Product& product_;
  const Layout& layout_;
  Share share_;
  int slice_;
};

struct StreamedProducts {
  static constexpr int kThreads = kStreamThreads;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr bool kAwaitsTurn = true;
  static constexpr int kMostStreams = 3;
  static_assert(kAwaitsTurn);  // nvcc does not count run_kernel's test as a use
  Stream streams[kMostStreams];

  KRAIT_DEVICE void run() const {
    int which = 0;
    while (block_index().x >= streams[which].end_block) ++which;
    const Stream& stream = streams[which];
    const int block = block_index().x - (which > 0 ? streams[which - 1].end_block : 0);
    const Grouping& grouping = stream.product.grouping;
    const bool waits_for_groups = grouping.groups != nullptr && !grouping.early;
    if (waits_for_groups) {
      if (4 * thread_index() < grouping.matrix_count)
        prefetch(static_cast<const void*>(grouping.matrices + 4 * thread_index()));
      await_turn();
    }
    const Share share = share_of(stream.product, block / stream.slices, stream.rows);
    if (share.count == 0) return await_turn();
    const StreamBlock work(stream, share, block % stream.slices);
    const Code code = stream.product.layout.code;
    if (code == Code::kBF16) return work.run<Code::kBF16>(!waits_for_groups);
    if (code == Code::kFP8) return work.run<Code::kFP8>(!waits_for_groups);
    if (code == Code::kInt4) return work.run<Code::kInt4>(!waits_for_groups);
    if (code == Code::kInt8) return work.run<Code::kInt8>(!waits_for_groups);
    if (code == Code::kF16) return work.run<Code::kF16>(!waits_for_groups);
    work.run<Code::kF32>(!waits_for_groups);
  }
};

// The order of the sums follows from the layout alone, so a row's bits do not depend on the other rows.
Stream plan_stream(const Product& product, int rows) {
  const Layout& layout = product.layout;
  const int batches = ceil_div(layout.padded_inputs, batch_steps(layout.code) * step_inputs(layout.code));
  const int splits = std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(batches))), kStreamWarps);
  const int segments = ceil_div(layout.padded_inputs, kSegmentInputs);
  return {.product = product,
          .rows = rows,
          .splits = splits,
          .batches = ceil_div(batches, splits),
          .rounds = ceil_div(product.weight_rows(), kStreamWarps / splits * kTileRows),
          .segments = segments,
          // Two columns are read at once, and half a line apart they meet in no bank.
          .column_bytes = static_cast<int>(sizeof(Bf16)) * segments * kSegmentInputs + 64};
}

// Rounds of a block. One wave of blocks is best, as each stages its inputs once. But where the device chooses
// the groups, the host cannot balance them, and many short blocks do that by themselves.
int rounds_per_block(const Context& context, std::span<const Stream> streams, int shared_bytes) {
  constexpr size_t kGroupedBlockBytes = 128 << 10;
  const int resident =
      context.gpu.multiprocessors * (2 * (shared_bytes + 1024) <= context.gpu.shared_bytes ? 2 : 1);
  const auto blocks_with = [&](int rounds) {
    int blocks = 0;
    for (const Stream& stream : streams)
      blocks += stream.product.shares(stream.rows) * ceil_div(stream.rounds, rounds);
    return blocks;
  };
  int most = std::ranges::max(streams, {}, &Stream::rounds).rounds;
  if (const Product& first = streams[0].product; first.grouping.groups != nullptr)
    most = static_cast<int>(ceil_div(kGroupedBlockBytes * most, first.layout.code_bytes()));
  int rounds = std::min(ceil_div(blocks_with(1), resident), most);
  while (rounds < most && blocks_with(rounds) > resident) ++rounds;
  return rounds;
}

// Together they fill well under half of an A100's or H100's cache.
int prefetched_rounds(const Context& context, const Stream& stream, int blocks) {
  constexpr int kBytesPerMultiprocessor = 128 << 10;
  const int multiprocessors = context.gpu.multiprocessors;
  if (stream.product.output.panels != nullptr || blocks > 3 * multiprocessors) return 0;
  const int round_bytes = kStreamWarps / stream.splits * kTileRows * stream.product.layout.row_bytes;
  return kBytesPerMultiprocessor / (blocks > multiprocessors ? 2 : 1) / round_bytes;
}

}  // namespace

int streamed_rows(const Context& context, const Product& product) {
  int rows = kStreamColumns / product.input.planes;
  while (rows > 0 && plan_stream(product, rows).shared_bytes() > context.gpu.shared_bytes) rows /= 2;
  return rows;
}

void streamed_products(Context& context, std::span<const Product> products) {
  while (!products.empty()) {
    StreamedProducts kernel{};
    const std::span streams(kernel.streams,
                            std::min<size_t>(products.size(), StreamedProducts::kMostStreams));
    int shared_bytes = 0;
    for (Stream& stream : streams) {
      const Product& product = products.front();
      products = products.subspan(1);
      const int count = product.output.rows.count;
      stream = plan_stream(product, product.grouping.groups != nullptr
                                        ? product.grouping.group_rows
                                        : ceil_div(count, ceil_div(count, streamed_rows(context, product))));
      shared_bytes = std::max(shared_bytes, stream.shared_bytes());
    }
    const int rounds = rounds_per_block(context, streams, shared_bytes);
    int blocks = 0;
    for (Stream& stream : streams) {
      stream.slices = ceil_div(stream.rounds, rounds);
      stream.end_block = blocks += stream.slices * stream.product.shares(stream.rows);
    }
    for (Stream& stream : streams) stream.prefetched_rounds = prefetched_rounds(context, stream, blocks);
    launch(context, kernel, {blocks}, shared_bytes);
  }
}

}  // namespace krait::cuda
