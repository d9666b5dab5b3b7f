// The kernels that have a thread for each channel of a piece of a run.
#include "backend/cuda/recurrence/convolution.h"

#include "backend/cuda/operations.h"
#include "backend/cuda/recurrence/gates.h"

namespace krait::cuda {
namespace {

constexpr int kChannelThreads = 256;

// Blocks go through a piece's channels before the next piece, as the rows lie in memory.
Grid channel_grid(int channels, int pieces) {
  constexpr int kMostRows = 65535;
  return {ceil_div(channels, kChannelThreads), std::min(pieces, kMostRows), ceil_div(pieces, kMostRows)};
}
KRAIT_DEVICE int own_channel() { return block_index().x * kChannelThreads + thread_index(); }
KRAIT_DEVICE int own_piece() { return block_index().z * grid_size().y + block_index().y; }

template <int kTaps>
struct ShortConvolution {
  static constexpr int kThreads = kChannelThreads;
  static constexpr bool kAwaitsTurn = true;
  ShortConvolutionOp op;
  Context::Table<RunPiece> pieces;

  KRAIT_DEVICE void run() const {
    const int channel = own_channel();
    const int channels = op.shape.channels;
    if (channel >= channels || own_piece() >= pieces.count) return await_turn();
    const RunPiece piece = pieces.data[own_piece()];
    const ConvolvedChannel<kTaps> convolved(op.shape, op.convolution, piece, op.slots[piece.run.slot],
                                            channel);
    convolved.prefetch_window();
    await_turn();
    convolved.apply(
        [&](int row) { return op.input.row(row)[channel] * op.input.row(row)[2 * channels + channel]; },
        [&](int position, float result) {
          const int row = piece.run.row(position);
          op.output.row(row)[channel] = result * op.input.row(row)[channels + channel];
        });
  }
};

// A thread for each prepared column. It also writes the parts of a slot that several blocks of the later
// kernels read: the rings of keys and alphas, and the count of folded tokens.
template <int kTaps>
struct PrepareTokens {
  static constexpr int kThreads = kChannelThreads;
  static constexpr bool kAwaitsTurn = true;
  Recurrence op;

  // A column's place in the slot's ring, if it has one.
  struct RingColumn {
    float* first = nullptr;
    int stride = 0;
    int old_column = 0;
  };

  KRAIT_DEVICE void run() const {
    const int column = own_channel();
    if (column >= op.columns.old_keys || own_piece() >= op.plan.convolved.count) return await_turn();
    const RunPiece piece = op.plan.convolved.data[own_piece()];
    if (column < op.columns.alphas) return convolve(piece, column);
    await_turn();
    column < op.columns.strengths ? find_alphas(piece, column) : find_strengths(piece, column);
  }

  KRAIT_DEVICE void convolve(const RunPiece& piece, int column) const {
    const bool is_value = column >= op.columns.values;
    const bool is_key = !is_value && column >= op.columns.keys;
    const int dim = is_value ? op.shape.value_dim : op.shape.key_dim;
    const int stride = round_up(dim, kPanelWidth);
    const int index = column - (is_value ? op.columns.values : is_key ? op.columns.keys : 0);
    const int head = index / stride;
    const int element = index - head * stride;
    const int channel = (is_value ? op.value_channel
                         : is_key ? op.key_channel
                                  : op.query_channel) +
                        head * dim + element;
    RingColumn ring;
    if (is_key) ring = {key_ring(piece, head) + element, stride, op.columns.old_keys + index};
    if (element >= dim) return await_turn(), fill_padding(piece, column, ring);

    const ConvolvedChannel<kTaps> convolved(op.shape.convolution(), op.convolution, piece,
                                            op.parts.slots[piece.run.slot], channel);
    convolved.prefetch_window();
    await_turn();
    const float* inputs = op.input.data + channel;
    const size_t pitch = op.input.stride();
    convolved.apply([&](int row) { return inputs[row * pitch]; },
                    [&](int position, float result) { put(piece.run, position, column, silu(result)); });
    if (is_key) record(piece, column, ring);
  }

  KRAIT_DEVICE void fill_padding(const RunPiece& piece, int column, const RingColumn& ring) const {
#pragma unroll 1
    for (int position = piece.position; position < end_of(piece); ++position)
      put(piece.run, position, column, 0);
    if (ring.first != nullptr) record(piece, column, ring);
  }

  KRAIT_DEVICE void find_alphas(const RunPiece& piece, int column) const {
    const int index = column - op.columns.alphas;
    int head = index;
    int gate = index;
    bool is_padding = false;
    RingColumn ring{.stride = 1, .old_column = op.columns.old_alphas + index};
    if (op.shape.vector_decay) {
      ring.stride = op.shape.key_stride();
      head = index / ring.stride;
      const int element = index - head * ring.stride;
      gate = head * op.shape.key_dim + element;
      is_padding = element >= op.shape.key_dim;
      ring.first = key_ring(piece, head) + op.ring_records * ring.stride + element;
    } else {
      if (head >= op.shape.value_heads) return;
      ring.first = reinterpret_cast<float*>(value_head(piece, head) + op.parts.alphas);
    }
    const float rate = expf(op.gates.a_log[head]);
    for_stepped(piece, [&](int position) {
      op.stepped_token(piece.run, position)[column] =
          is_padding ? 0 : expf(-rate * step_length(op.gates, piece.run.row(position), gate));
    });
    record(piece, column, ring);
  }

  KRAIT_DEVICE void find_strengths(const RunPiece& piece, int column) const {
    const RunPlan& run = piece.run;
    const int head = column - op.columns.strengths;
    if (head >= op.shape.value_heads) return;
    int& folded = *reinterpret_cast<int*>(value_head(piece, head) + op.parts.folded);
    const bool is_first = piece.position == run.first_position;
    const int before = is_first && run.starts_empty == 0 ? folded : 0;
    for_stepped(piece, [&](int position) {
      op.stepped_token(run, position)[column] = strength_of(op, run.row(position), head);
    });
    if (!is_first) return;
    if (head == 0) op.folded[run.index] = before;
    folded = std::max(before, run.final_end - run.final_end % op.shape.format.ring_length);
  }

  KRAIT_DEVICE void put(const RunPlan& run, int position, int column, float value) const {
    if (run.is_chunked(position)) {
      op.chunked_token(run, position)[column] = from_float<Bf16>(value);
    } else {
      op.stepped_token(run, position)[column] = value;
    }
  }

  // Each place of the ring is written by one token at most, which saves what was there.
  KRAIT_DEVICE void record(const RunPiece& piece, int column, const RingColumn& ring) const {
    const RunPlan& run = piece.run;
    const int first = std::max(std::max(piece.position, run.chunks_end), run.end() - op.ring_records);
#pragma unroll 1
    for (int position = first; position < end_of(piece); ++position) {
      float* token = op.stepped_token(run, position);
      float& kept = ring.first[position % op.ring_records * ring.stride];
      const float value = token[column];
      if (may_replace_unfolded(run)) token[ring.old_column] = kept;
      kept = value;
    }
  }

  // Without drafts, a lone token only ever replaces a record that is folded.
  KRAIT_DEVICE bool may_replace_unfolded(const RunPlan& run) const {
    return run.count > 1 || op.shape.format.rollback > 0;
  }

  KRAIT_DEVICE static int end_of(const RunPiece& piece) {
    return std::min(piece.run.end(), piece.position + kConvolvedTokens);
  }
  KRAIT_DEVICE static void for_stepped(const RunPiece& piece, const auto& body) {
    if (piece.run.is_chunked(piece.position) && piece.run.is_chunked(end_of(piece) - 1)) return;
#pragma unroll 1
    for (int position = piece.position; position < end_of(piece); ++position) {
      if (!piece.run.is_chunked(position)) body(position);
    }
  }
  KRAIT_DEVICE float* key_ring(const RunPiece& piece, int key_head) const {
    return reinterpret_cast<float*>(op.parts.key_ring(piece.run.slot, key_head));
  }
  KRAIT_DEVICE std::byte* value_head(const RunPiece& piece, int head) const {
    return op.parts.head(piece.run.slot, head / op.group, head % op.group);
  }
};

}  // namespace

void short_convolution(Context& context, const ShortConvolutionOp& op) {
  const auto pieces = plan_step(context, {}, false).convolved;
  const Grid grid = channel_grid(op.shape.channels, pieces.count);
  if (op.shape.taps <= kUsualTaps) return launch(context, ShortConvolution<kUsualTaps>{op, pieces}, grid);
  launch(context, ShortConvolution<kMaxConvolutionTaps>{op, pieces}, grid);
}

void prepare_tokens(Context& context, const Recurrence& op) {
  const Grid grid = channel_grid(op.columns.old_keys, op.plan.convolved.count);
  if (op.shape.taps <= kUsualTaps) return launch(context, PrepareTokens<kUsualTaps>{op}, grid);
  launch(context, PrepareTokens<kMaxConvolutionTaps>{op}, grid);
}

}  // namespace krait::cuda
