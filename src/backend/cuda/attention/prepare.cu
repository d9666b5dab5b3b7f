#include "backend/cuda/attention/prepare.h"

#include <algorithm>

#include "backend/cuda/kernel.h"

namespace krait::cuda {
namespace {

// A warp for each vector, which it keeps in shared memory.
struct PrepareVectors {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr bool kAwaitsTurn = true;
  static_assert(kAwaitsTurn);
  static constexpr int kBatch = 8;  // loads that a lane has in flight
  StepTables step;
  Prepare op;
  int room;  // floats of shared memory for a warp

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    int head = block_index().y * kWarps + warp_index();
    const bool is_query = head < op.queries.heads;
    if (!is_query) head -= op.queries.heads;
    const bool is_value = !is_query && head >= op.keys.heads;
    if (is_value) head -= op.keys.heads;
    if (is_value && head >= op.values.heads) return;
    const VectorSource& source = is_query ? op.queries : (is_value ? op.values : op.keys);
    const int index = op.rows.first + row;
    const auto [run, position] = op.kv.table != nullptr ? step.rows[index] : RowPlace{0, index};
    std::byte* page = is_query ? nullptr : op.kv.page(step.runs[run].first_page, position, head);
    await_turn();

    float* vector = shared_memory<float>() + warp_index() * room;
    read_normalized(source, row, head, vector);
    if (source.first_rotated >= 0) rotate(op.rotary.row(index), vector + source.first_rotated);
    if (!is_query) return store(is_value ? op.kv.values : op.kv.keys, page, position, vector);
    float* to = op.prepared_queries.at(row, head);
    for (int i = lane_index(); i < source.width; i += kWarpSize) to[i] = vector[i];
  }

  KRAIT_DEVICE static void read_normalized(const VectorSource& source, int row, int head, float* vector) {
    const int padded_width = round_up(source.width, kPanelWidth);
    const int tail_start = source.width - source.tail_width;
    const float* from = source.vectors.at(row, head);
    const float* tail = source.tails.at(row, head);
    const int norm_width = source.norm.weight != nullptr ? source.norm_width : 0;
    float squares = 0;
    for (int first = lane_index(); first < padded_width; first += kBatch * kWarpSize) {
      float elements[kBatch];
      float weights[kBatch];
#pragma unroll
      for (int k = 0, i = first; k < kBatch; ++k, i += kWarpSize) {
        elements[k] = i < source.width ? *(i < tail_start ? from + i : tail + (i - tail_start)) : 0;
        weights[k] = i < norm_width ? source.norm.weight[i] : 1;
      }
#pragma unroll
      for (int k = 0, i = first; k < kBatch; ++k, i += kWarpSize) {
        if (i < norm_width) squares += elements[k] * elements[k];
        if (i < padded_width) vector[i] = elements[k] * weights[k];
      }
    }
    if (norm_width > 0) {
      const float factor =
          inverse_sqrt(warp_sum(squares) / static_cast<float>(norm_width) + source.norm.epsilon);
      for (int i = lane_index(); i < norm_width; i += kWarpSize) vector[i] *= factor;
    }
    sync_warp();
  }

  KRAIT_DEVICE void rotate(const float* table, float* vector) const {
    const int pairs = op.rotary.width / 2;
    for (int pair = lane_index(); pair < pairs; pair += kWarpSize) {
      const int first = op.interleaved ? 2 * pair : pair;
      const int second = first + (op.interleaved ? 1 : pairs);
      const float x = vector[first];
      const float y = vector[second];
      vector[first] = x * table[pair] - y * table[pairs + pair];
      vector[second] = y * table[pair] + x * table[pairs + pair];
    }
    sync_warp();
  }

  // The least bfloat16 number that lets every element fit. What is not finite stays so, by its factor.
  KRAIT_DEVICE float choose_factor(const KvPart& part, const float* vector) const {
    uint32_t size = 0;  // as an integer, so that NaN wins
    for (int i = lane_index(); i < part.dim; i += kWarpSize)
      size = std::max(size, std::bit_cast<uint32_t>(vector[i]) & 0x7FFFFFFF);
    size = warp_reduce(size, [](uint32_t a, uint32_t b) { return std::max(a, b); });
    const float largest_code = op.kv.type == KvType::kE4M3 ? 448 : 57344;
    const float needed = std::bit_cast<float>(size) / largest_code / part.scale();
    if (!is_finite(needed)) return NAN;
    const float least = part.given_scale == 0 ? 1e-30F : 1;
    return std::bit_cast<float>(round_up(std::bit_cast<uint32_t>(fmaxf(needed, least)), 1U << 16));
  }

  KRAIT_DEVICE void store(const KvPart& part, std::byte* page, int position, const float* vector) const {
    const KvType type = op.kv.type;
    float divisor = 1;
    if (is_float8(type)) {
      const float factor = choose_factor(part, vector);
      if (lane_index() == 0) store_as(from_float<Bf16>(factor), page + part.factor_offset(position));
      divisor = factor * part.scale();
    }
    std::byte* token = page + part.token_offset(position);
    for (int quad = lane_index(); 4 * quad < round_up(part.dim, kPanelWidth); quad += kWarpSize) {
      const auto x = load_as<Float4>(vector + 4 * quad);
      if (type == KvType::kF32) {
        store_as(x, token + quad_offset(4, quad));
      } else if (is_float8(type)) {
        const auto codes = [&](int i) {
          const float first = x[i] / divisor;
          const float second = x[i + 2] / divisor;
          return type == KvType::kE4M3 ? pack_pair<E4M3>(first, second) : pack_pair<E5M2>(first, second);
        };
        store_as<uint32_t>(codes(0) | codes(1) << 16, token + quad_offset(1, quad));
      } else {
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          store_as(type == KvType::kF16 ? pack_pair<F16>(x[i], x[i + 1]) : pack_pair<Bf16>(x[i], x[i + 1]),
                   token + quad_offset(2, quad) + i / 2 * kMatrixBytes);
        }
      }
    }
  }
};

}  // namespace

void prepare(Context& context, const Prepare& op) {
  const int room = round_up(std::max({op.queries.width, op.keys.width, op.values.width}), kPanelWidth);
  const int vectors = op.queries.heads + op.keys.heads + op.values.heads;
  launch(context, PrepareVectors{context.step, op, room},
         {op.rows.count, ceil_div(vectors, PrepareVectors::kWarps)},
         sizeof(float) * room * PrepareVectors::kWarps);
}

}  // namespace krait::cuda
