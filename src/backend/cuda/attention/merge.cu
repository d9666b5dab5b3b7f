#include <algorithm>

#include "backend/cuda/attention/tile.h"

namespace krait::cuda {
namespace {

// Blocks (x, t) are for cut tile t. Each quad of its results has `sharers` neighbouring lanes, which take
// turns with the pieces.
struct MergePieces {
  static constexpr int kThreads = 128;
  static constexpr bool kAwaitsTurn = true;
  static_assert(kAwaitsTurn);
  static constexpr int kBatch = 4;  // pieces that a thread has in flight
  Attend op;
  Plan plan;
  int sharers;

  struct Share {
    PartialWeight weight{-FLT_MAX, 0};
    Float4 sums{};

    KRAIT_DEVICE void add(const Share& other) {
      const float peak = fmaxf(weight.peak, other.weight.peak);
      const float kept = fast_exp2(weight.peak - peak);
      const float taken = fast_exp2(other.weight.peak - peak);
      weight = {peak, weight.total * kept + other.weight.total * taken};
      for (int k = 0; k < 4; ++k) sums[k] = sums[k] * kept + other.sums[k] * taken;
    }
  };

  KRAIT_DEVICE void run() const {
    const TilePiece tile = plan.cut_tiles[block_index().y];
    if (tile.vectors == 0) return;
    const int thread = block_index().x * kThreads + thread_index();
    const int dim = op.kv.values.dim;
    const int vector = thread / sharers * 4 / dim;
    const int column = thread / sharers * 4 % dim;
    const int end = vector < tile.vectors ? tile.end : 0;
    const bool writes = end > 0 && thread % sharers == 0;
    const VectorPlace place(op, tile, vector);
    await_turn();

    const bool gated = writes && op.gates.data != nullptr;
    const Float4 gates = gated ? load_as<Float4>(op.gates.at(place.row, place.head) + column) : Float4{};
    Share own;
    for (int first = tile.begin + thread % sharers; first < end; first += kBatch * sharers) {
      Share shares[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const size_t index = static_cast<size_t>(first + i * sharers) * plan.most_vectors + vector;
        if (first + i * sharers < end)
          shares[i] = {plan.partial_weights[index],
                       load_as<Float4>(plan.partial_sums + index * dim + column)};
      }
#pragma unroll
      for (const Share& share : shares) own.add(share);
    }
    for (int distance = 1; distance < sharers; distance *= 2) {
      Share other{{shuffle_xor(own.weight.peak, distance), shuffle_xor(own.weight.total, distance)}};
      for (int k = 0; k < 4; ++k) other.sums[k] = shuffle_xor(own.sums[k], distance);
      own.add(other);
    }
    if (!writes) return;
    const float factor = op.kv.values.scale() * fast_inverse(own.weight.total);
    for (int k = 0; k < 4; ++k) own.sums[k] *= gated ? factor * sigmoid(gates[k]) : factor;
    store_as(own.sums, op.output.at(place.row, place.head) + column);
  }
};

}  // namespace

void merge_pieces(Context& context, const Attend& op, const Plan& plan) {
  // The fewer tiles, the more pieces each can have.
  const auto sharers = static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(context.gpu.multiprocessors / plan.tile_count, 1, 16)));
  const int threads = plan.most_vectors * op.kv.values.dim / 4 * sharers;
  launch(context, MergePieces{op, plan, sharers},
         {ceil_div(threads, MergePieces::kThreads), plan.most_cut_tiles});
}

}  // namespace krait::cuda
