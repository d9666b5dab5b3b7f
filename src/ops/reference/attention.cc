#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {
namespace {

// A page is [position][width], within the bytes of a float32 page.
float* cached(const KvCache& cache, const SequenceStep& sequence, int position, int width) {
  auto* page = reinterpret_cast<float*>(cache.pages[sequence.pages[position / kPageTokens]]);
  return page + position % kPageTokens * width;
}

Vector rotated(const Vector& x, Rows rotary, int row, bool interleaved = false) {
  Vector y = x;
  const int pairs = rotary.width / 2;
  for (int i = 0; i < pairs; ++i) {
    const int first = interleaved ? 2 * i : i;
    const int second = interleaved ? first + 1 : pairs + i;
    const float* table = rotary.row(row);
    y[first] = x[first] * table[i] - x[second] * table[pairs + i];
    y[second] = x[second] * table[i] + x[first] * table[pairs + i];
  }
  return y;
}

// Of the values up to `position`, weighted by the softmax of their scores.
Vector weighted_mean(const KvCache& cache, int position, int width, const auto& score_at,
                     const auto& value_at) {
  Vector scores;
  for (int at = cache.first_position; at <= position; ++at) scores.push_back(score_at(at));
  Vector mean(width);
  for (int at = cache.first_position; const double weight : softmax(scores)) {
    const float* value = value_at(at++);
    for (int i = 0; i < width; ++i) mean[i] += weight * value[i];
  }
  return mean;
}

}  // namespace

// A position is [head][key | value].
void attend(const AttentionOp& op, const SequenceStep& sequence, int row, int position) {
  const AttentionShape& shape = op.shape;
  const int dim = shape.head_dim;
  const auto key_at = [&](int at, int kv_head) {
    return cached(op.cache, sequence, at, shape.kv_heads * 2 * dim) + kv_head * 2 * dim;
  };
  const auto prepared = [&](const float* head, RmsNorm norm) {
    return rotated(normalized({head, head + dim}, norm), op.rotary, row);
  };

  const float* input = op.input.row(row);
  for (int head = 0; head < shape.kv_heads; ++head) {
    std::ranges::copy(prepared(input + shape.keys_offset() + head * dim, op.key_norm),
                      key_at(position, head));
    std::copy_n(input + shape.values_offset() + head * dim, dim, key_at(position, head) + dim);
  }
  for (int head = 0; head < shape.heads && op.output.count > 0; ++head) {
    const int kv_head = head / (shape.heads / shape.kv_heads);
    const float* query = input + head * shape.query_stride();
    const Vector q = prepared(query, op.query_norm);
    const Vector mean = weighted_mean(
        op.cache, position, dim, [&](int at) { return op.scale * dot(q, key_at(at, kv_head)); },
        [&](int at) { return key_at(at, kv_head) + dim; });
    for (int i = 0; i < dim; ++i) {
      op.output.row(row)[head * dim + i] =
          static_cast<float>(mean[i] * (shape.gated ? sigmoid(query[dim + i]) : 1));
    }
  }
}

// A position is [latent | rotary key]. Of the matrices it reads only the expansion.
void attend(const LatentAttentionOp& op, const SequenceStep& sequence, int row, int position) {
  const LatentShape& shape = op.shape;
  const auto latent_at = [&](int at) { return cached(op.cache, sequence, at, shape.cached_dim()); };
  const auto rotary_part = [&](const float* part) {
    return rotated({part, part + shape.rotary_dim}, op.rotary, row, shape.interleaved);
  };

  const float* input = op.latents.row(row);
  std::ranges::copy(normalized({input, input + shape.latent_dim}, op.latent_norm), latent_at(position));
  std::ranges::copy(rotary_part(input + shape.latent_dim), latent_at(position) + shape.latent_dim);
  for (int head = 0; head < shape.heads && op.output.count > 0; ++head) {
    const auto weights = [&](int i) { return row_of(op.expansion, head * shape.expanded_dim() + i); };
    const float* query = op.queries.row(row) + head * shape.query_dim();
    Vector q(shape.latent_dim);
    for (int i = 0; i < shape.plain_dim; ++i) {
      for (int j = 0; j < shape.latent_dim; ++j) q[j] += static_cast<double>(query[i]) * weights(i)[j];
    }
    q.append_range(rotary_part(query + shape.plain_dim));
    const Vector mean = weighted_mean(
        op.cache, position, shape.latent_dim, [&](int at) { return op.scale * dot(q, latent_at(at)); },
        latent_at);
    for (int i = 0; i < shape.value_dim; ++i)
      op.output.row(row)[head * shape.value_dim + i] =
          static_cast<float>(dot(mean, weights(shape.plain_dim + i)));
  }
}

}  // namespace krait::reference
