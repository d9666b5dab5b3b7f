// Attention without tensor cores, for any shape and type. Every sum runs in an order fixed by position.
#include <cfloat>

#include "backend/cuda/attention/attend.h"
#include "backend/cuda/attention/read_kv.h"

namespace krait::cuda {
namespace {

// A block for each row and head. It takes kThreads positions at a time.
struct Float32Attention {
  static constexpr int kThreads = 128;
  StepTables step;
  Attend op;

  constexpr int key_quads() const { return ceil_div(op.kv.keys.dim, 4); }
  // One for each quad of a value and each position of an octet.
  constexpr int sum_count() const { return ceil_div(op.kv.values.dim, 4) * kOctet; }
  constexpr size_t shared_bytes() const {
    return sizeof(Float4) * (key_quads() + sum_count()) + sizeof(float) * (kThreads + kThreads / kWarpSize);
  }

  KRAIT_DEVICE void run() const {
    const int row = block_index().x;
    const int head = block_index().y;
    const RowPlace place = step.rows[op.rows.first + row];
    const int first_page = step.runs[place.run].first_page;
    const auto cached = [&](const KvPart& part, int position) {
      return CachedVector(op.kv.type, part, op.kv.page(first_page, position, head / op.group), position);
    };
    auto* query = shared_memory<Float4>();
    Float4* sums = query + key_quads();
    auto* weights = reinterpret_cast<float*>(sums + sum_count());
    float* partials = weights + kThreads;
    for (int i = thread_index(); i < 4 * key_quads(); i += kThreads)
      query[i / 4][i % 4] = i < op.kv.keys.dim ? op.queries.at(row, head)[i] : 0;
    for (int i = thread_index(); i < sum_count(); i += kThreads) sums[i] = {};
    sync_block();

    float peak = -FLT_MAX;
    float total = 0;  // of this thread's positions
    for (int first = op.kv.first_position; first <= place.position; first += kThreads) {
      const int count = std::min(int{kThreads}, place.position + 1 - first);
      const float score =
          thread_index() < count ? score_of(query, cached(op.kv.keys, first + thread_index())) : -INFINITY;
      const float new_peak =
          block_reduce<kThreads>(fmaxf(score, peak), partials, [](float a, float b) { return fmaxf(a, b); });
      const float kept = fast_exp2(peak - new_peak);
      peak = new_peak;
      weights[thread_index()] = fast_exp2(score - peak);
      total = total * kept + weights[thread_index()];
      sync_block();
      for (int i = thread_index(); i < sum_count(); i += kThreads) {
        Float4 sum = sums[i];
        for (float& element : sum.elements) element *= kept;
#pragma unroll 2
        for (int at = i % kOctet; at < count; at += kOctet) {
          const Float4 value = cached(op.kv.values, first + at).quad(i / kOctet);
          for (int k = 0; k < 4; ++k) sum[k] += weights[at] * value[k];
        }
        sums[i] = sum;
      }
    }

    total = block_sum<kThreads>(total, partials);
    for (int i = thread_index(); i < op.kv.values.dim; i += kThreads) {
      float sum = 0;
      for (int at = 0; at < kOctet; ++at) sum += sums[i / 4 * kOctet + at][i % 4];
      const float gate = op.gates.data != nullptr ? sigmoid(op.gates.at(row, head)[i]) : 1;
      op.output.at(row, head)[i] = sum / total * op.kv.values.scale() * gate;
    }
  }

  KRAIT_DEVICE float score_of(const Float4* query, const CachedVector& key) const {
    Float4 sums{};
#pragma unroll 2
    for (int quad = 0; quad < key_quads(); ++quad) {
      const Float4 elements = key.quad(quad);
      for (int k = 0; k < 4; ++k) sums[k] += query[quad][k] * elements[k];
    }
    return (sums[0] + sums[1] + (sums[2] + sums[3])) * op.score_factor();
  }
};

}  // namespace

void attend_in_float32(Context& context, const Attend& op) {
  const Float32Attention kernel{context.step, op};
  launch(context, kernel, {op.rows.count, op.kv.heads * op.group}, kernel.shared_bytes());
}

}  // namespace krait::cuda
