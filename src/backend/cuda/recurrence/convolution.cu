// The kernels that have a thread for a few channels of a piece of a run.
#include "backend/cuda/recurrence/convolution.h"

#include "backend/cuda/operations.h"
#include "backend/cuda/recurrence/gates.h"

namespace krait::cuda {
namespace {

constexpr int kChannelThreads = 128;

// Blocks go through a piece's channels before the next piece, as the rows lie in memory.
Grid channel_grid(int threads, int pieces) {
  constexpr int kMostRows = 65535;
  return {ceil_div(threads, kChannelThreads), std::min(pieces, kMostRows), ceil_div(pieces, kMostRows)};
}
KRAIT_DEVICE int own_thread() { return block_index().x * kChannelThreads + thread_index(); }
KRAIT_DEVICE int own_piece() { return block_index().z * grid_size().y + block_index().y; }

template <class Kind>
struct ShortConvolution {
  static constexpr int kThreads = kChannelThreads;
  static constexpr bool kAwaitsTurn = true;
  using Floats = Pack<float, Kind::kWidth>;
  ShortConvolutionOp op;
  Context::Table<RunPiece> pieces;

  KRAIT_DEVICE static Floats times(Floats x, const float* factors) {
    const auto y = load_as<Floats>(factors);
#pragma unroll
    for (int e = 0; e < Kind::kWidth; ++e) x[e] *= y[e];
    return x;
  }

  KRAIT_DEVICE void run() const {
    const int channel = own_thread() * Kind::kWidth;
    const int channels = op.shape.channels;
    if (channel >= channels || own_piece() >= pieces.count) return await_turn();
    const RunPiece piece = pieces.data[own_piece()];
    const ConvolvedChannels<Kind> convolved(op.shape, op.convolution, piece, op.slots[piece.run.slot],
                                            channel);
    await_turn();
    const Rows own = op.input.columns(channel, Kind::kWidth);
    convolved.apply(
        [&](int row) { return times(load_as<Floats>(own.row(row)), own.row(row) + 2 * channels); },
        [&](int position, const Floats& results) {
          const int row = piece.run.row(position);
          store_as(times(results, own.row(row) + channels), op.output.row(row) + channel);
        });
  }
};

// The first threads convolve, and then one has each column of gates. They also write the parts of a slot that
// several blocks of the later kernels read: the rings of keys and alphas, and the count of folded tokens.
template <class Kind>
struct PrepareTokens {
  static constexpr int kThreads = kChannelThreads;
  static constexpr int kBlocksPerMultiprocessor = 4;
  static constexpr bool kAwaitsTurn = true;
  static constexpr int kWidth = Kind::kWidth;
  static constexpr int kBatch = 4;  // tokens whose gates or old records are loaded together
  using Floats = Pack<float, kWidth>;
  Recurrence op;

  // A column's place in the slot's ring, if it has one.
  struct RingColumn {
    float* first = nullptr;
    int stride = 0;
    int old_column = 0;
  };

  constexpr int convolving_threads() const { return round_up(op.columns.alphas / kWidth, kWarpSize); }
  constexpr int threads() const { return convolving_threads() + op.columns.old_keys - op.columns.alphas; }

  KRAIT_DEVICE void run() const {
    if (own_thread() >= threads() || own_piece() >= op.plan.convolved.count) return await_turn();
    const RunPiece piece = op.plan.convolved.data[own_piece()];
    if (own_thread() * kWidth < op.columns.alphas) return convolve(piece, own_thread() * kWidth);
    await_turn();
    const int column = op.columns.alphas + own_thread() - convolving_threads();
    if (column >= op.columns.strengths) return find_strengths(piece, column);
    if (column >= op.columns.alphas) find_alphas(piece, column);
  }

  KRAIT_DEVICE void convolve(const RunPiece& piece, int column) const {
    const bool is_value = column >= op.columns.values;
    const bool is_key = !is_value && column >= op.columns.keys;
    const int dim = is_value ? op.shape.value_dim : op.shape.key_dim;
    const int stride = round_up(dim, kPanelWidth);
    const int index = column - (is_value ? op.columns.values : is_key ? op.columns.keys : 0);
    const int head = index / stride;
    const int element = index - head * stride;
    const int first_channel = is_value ? op.value_channel : is_key ? op.key_channel : op.query_channel;
    const int channel = first_channel + head * dim + element;
    RingColumn ring;
    if (is_key) ring = {key_ring(piece, head) + element, stride, op.columns.old_keys + index};
    if (element >= dim) {
      await_turn();
      save_records<Floats>(piece, ring);
#pragma unroll 1
      for (int position = piece.position; position < end_of(piece); ++position)
        put(piece.run, position, column, ring, Floats{});
      return;
    }

    const ConvolvedChannels<Kind> convolved(op.shape.convolution(), op.convolution, piece,
                                            op.parts.slots[piece.run.slot], channel);
    await_turn();
    save_records<Floats>(piece, ring);
    const float* inputs = op.input.data + channel;
    const size_t pitch = op.input.stride();
    convolved.apply([&](int row) { return load_as<Floats>(inputs + row * pitch); },
                    [&](int position, Floats results) {
#pragma unroll
                      for (float& result : results.elements) result = silu(result);
                      put(piece.run, position, column, ring, results);
                    });
  }

  KRAIT_DEVICE void find_alphas(const RunPiece& piece, int column) const {
    const int index = column - op.columns.alphas;
    int head = index;
    int gate = index;
    RingColumn ring{.stride = 1, .old_column = op.columns.old_alphas + index};
    if (is_all_chunked(piece)) return;
    if (op.shape.vector_decay) {
      ring.stride = op.shape.key_stride();
      head = index / ring.stride;
      const int element = index - head * ring.stride;
      gate = head * op.shape.key_dim + std::min(element, op.shape.key_dim - 1);  // any will do for padding
      ring.first = key_ring(piece, head) + op.ring_records * ring.stride + element;
    } else {
      if (head >= op.shape.value_heads) return;
      ring.first = reinterpret_cast<float*>(value_head(piece, head) + op.parts.alphas);
    }
    const float a_log = op.gates.a_log[head];
    const float bias = op.gates.dt_bias[gate];
    save_records<float>(piece, ring);
    put_gates(piece, column, ring, op.gates.steps.columns(gate, 1),
              [&](float x) { return expf(-expf(a_log) * step_length(op.gates, x + bias)); });
  }

  KRAIT_DEVICE void find_strengths(const RunPiece& piece, int column) const {
    const RunPlan& run = piece.run;
    const int head = column - op.columns.strengths;
    if (head >= op.shape.value_heads) return;
    int& folded = *reinterpret_cast<int*>(value_head(piece, head) + op.parts.folded);
    const bool is_first = piece.position == run.first_position;
    const int before = is_first && run.starts_empty == 0 ? folded : 0;
    const float bias = op.delta_rule ? 0 : op.gates.dt_bias[head];
    if (!is_all_chunked(piece)) {
      put_gates(piece, column, {}, (op.delta_rule ? op.gates.betas : op.gates.steps).columns(head, 1),
                [&](float x) { return op.delta_rule ? sigmoid(x) : step_length(op.gates, x + bias); });
    }
    if (!is_first) return;
    if (head == 0) op.folded[run.index] = before;
    folded = std::max(before, run.final_end - run.final_end % op.shape.format.ring_length);
  }

  // Chunks find their own gates.
  KRAIT_DEVICE void put_gates(const RunPiece& piece, int column, const RingColumn& ring, Rows inputs,
                              const auto& gate_of) const {
    for_batches<float>(
        piece.position, end_of(piece), [&](int position) { return *inputs.row(piece.run.row(position)); },
        [&](int position, float x) {
          if (!piece.run.is_chunked(position)) put_stepped(piece.run, position, column, ring, gate_of(x));
        });
  }

  KRAIT_DEVICE void put(const RunPlan& run, int position, int column, const RingColumn& ring,
                        const Floats& values) const {
    if (!run.is_chunked(position)) return put_stepped(run, position, column, ring, values);
    Bf16* to = op.chunked_token(run, position) + column;
    if constexpr (kWidth == 1) {
      *to = from_float<Bf16>(values[0]);
    } else {
      store_as(
          Pack<uint32_t, 2>{pack_pair<Bf16>(values[0], values[1]), pack_pair<Bf16>(values[2], values[3])},
          to);
    }
  }

  KRAIT_DEVICE void put_stepped(const RunPlan& run, int position, int column, const RingColumn& ring,
                                const auto& values) const {
    store_as(values, op.stepped_token(run, position) + column);
    if (ring.first != nullptr && position >= run.first_recorded) store_as(values, record(ring, position));
  }

  // Each place of the ring is written by one token at most, which first saves what is there.
  template <class Values>
  KRAIT_DEVICE void save_records(const RunPiece& piece, const RingColumn& ring) const {
    if (ring.first == nullptr) return;
    for_batches<Values>(
        std::max(piece.position, piece.run.first_saving), end_of(piece),
        [&](int position) { return load_as<Values>(record(ring, position)); },
        [&](int position, const Values& old) {
          store_as(old, op.stepped_token(piece.run, position) + ring.old_column);
        });
  }

  template <class Values>
  KRAIT_DEVICE static void for_batches(int first, int end, const auto& load, const auto& use) {
#pragma unroll 1
    for (; first < end; first += kBatch) {
      Values values[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) values[i] = load(first + i);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < end) use(first + i, values[i]);
      }
    }
  }

  KRAIT_DEVICE static int end_of(const RunPiece& piece) {
    return std::min(piece.run.end(), piece.position + kConvolvedTokens);
  }
  KRAIT_DEVICE static bool is_all_chunked(const RunPiece& piece) {
    return piece.run.is_chunked(piece.position) && piece.run.is_chunked(end_of(piece) - 1);
  }
  KRAIT_DEVICE float* record(const RingColumn& ring, int position) const {
    return ring.first + op.cursor_of(position) * ring.stride;
  }
  KRAIT_DEVICE float* key_ring(const RunPiece& piece, int key_head) const {
    return reinterpret_cast<float*>(op.parts.key_ring(piece.run.slot, key_head));
  }
  KRAIT_DEVICE std::byte* value_head(const RunPiece& piece, int head) const {
    return op.parts.head(piece.run.slot, head / op.group, head % op.group);
  }
};

bool is_usual(const ConvolutionShape& shape, const ConvolutionWeights& weights, Rows input) {
  return shape.taps <= UsualConvolution::kTaps && shape.channels % 4 == 0 && is_aligned(input) &&
         is_aligned(weights.taps) && is_aligned(weights.bias);
}

template <class Kind>
void launch_short_convolution(Context& context, const ShortConvolutionOp& op) {
  const auto pieces = plan_step(context, {}, false).convolved;
  launch(context, ShortConvolution<Kind>{op, pieces},
         channel_grid(op.shape.channels / Kind::kWidth, pieces.count));
}

template <class Kind>
void launch_preparation(Context& context, const Recurrence& op) {
  const PrepareTokens<Kind> kernel{op};
  launch(context, kernel, channel_grid(kernel.threads(), op.plan.convolved.count));
}

}  // namespace

void short_convolution(Context& context, const ShortConvolutionOp& op) {
  if (is_usual(op.shape, op.convolution, op.input) && is_aligned(op.output))
    return launch_short_convolution<UsualConvolution>(context, op);
  launch_short_convolution<AnyConvolution>(context, op);
}

void prepare_tokens(Context& context, const Recurrence& op) {
  const RecurrenceShape& shape = op.shape;
  if (is_usual(shape.convolution(), op.convolution, op.input) && shape.key_dim % 4 == 0 &&
      shape.value_dim % 4 == 0)
    return launch_preparation<UsualConvolution>(context, op);
  launch_preparation<AnyConvolution>(context, op);
}

}  // namespace krait::cuda
