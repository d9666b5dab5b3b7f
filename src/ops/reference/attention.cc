#include "ops/reference/operations.h"
#include "ops/reference/vectors.h"

namespace krait::reference {

// A page is [position][keys | values].
void attend(const AttentionOp& op, const SequenceStep& sequence, int row, int position) {
  AttentionShape shape = op.shape;
  shape.kv_type = DType::kF32;
  const int dim = shape.head_dim;
  const auto key_at = [&](int at, int kv_head) {
    auto* page = reinterpret_cast<float*>(op.pages + sequence.pages[at / kPageTokens] * shape.page_bytes());
    return page + (at % kPageTokens * shape.kv_heads + kv_head) * 2 * dim;
  };
  const auto rotated = [&](const float* head, RmsNorm norm) {
    const Vector x = normalized({head, head + dim}, norm);
    Vector y = x;
    const int pairs = op.rotary.width / 2;
    const float* table = op.rotary.row(row);
    for (int i = 0; i < pairs; ++i) {
      y[i] = x[i] * table[i] - x[pairs + i] * table[pairs + i];
      y[pairs + i] = x[pairs + i] * table[i] + x[i] * table[pairs + i];
    }
    return y;
  };

  const float* input = op.input.row(row);
  for (int head = 0; head < shape.kv_heads; ++head) {
    std::ranges::copy(rotated(input + shape.keys_offset() + head * dim, op.key_norm), key_at(position, head));
    std::copy_n(input + shape.values_offset() + head * dim, dim, key_at(position, head) + dim);
  }
  for (int head = 0; head < shape.heads; ++head) {
    const int kv_head = head / (shape.heads / shape.kv_heads);
    const float* query = input + head * shape.query_stride();
    const Vector q = rotated(query, op.query_norm);
    Vector scores;
    for (int at = 0; at <= position; ++at) scores.push_back(op.scale * dot(q, key_at(at, kv_head)));
    const Vector weights = softmax(scores);
    Vector mean(dim);
    for (int at = 0; at <= position; ++at) {
      const float* value = key_at(at, kv_head) + dim;
      for (int i = 0; i < dim; ++i) mean[i] += weights[at] * value[i];
    }
    for (int i = 0; i < dim; ++i) {
      op.output.row(row)[head * dim + i] =
          static_cast<float>(mean[i] * (shape.gated ? sigmoid(query[dim + i]) : 1));
    }
  }
}

}  // namespace krait::reference
