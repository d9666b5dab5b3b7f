#pragma once

#include <cstddef>

#include "ops/kv_cache.h"
#include "ops/rows.h"
#include "ops/step.h"

namespace krait {

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;  // divides `heads`
  int head_dim = 0;
  bool gated = false;  // each query is followed by head_dim gates: output *= sigmoid(gate)
  KvType kv_type = KvType::kBF16;

  constexpr int query_stride() const { return head_dim * (gated ? 2 : 1); }
  constexpr int keys_offset() const { return heads * query_stride(); }
  constexpr int values_offset() const { return keys_offset() + kv_heads * head_dim; }
  constexpr int input_width() const { return values_offset() + kv_heads * head_dim; }
  constexpr int output_width() const { return heads * head_dim; }
  constexpr KvShape kv() const {
    return {.type = kv_type, .heads = kv_heads, .key_dim = head_dim, .value_dim = head_dim};
  }
};

// For each row of the step: the cosines of position * frequency, then the sines, all times `scale`.
struct RotaryOp {
  const float* frequencies = nullptr;  // [output.width / 2], radians per position
  float scale = 1;
  Rows output;
};

// Causal attention. Queries and keys are normalized and rotated, keys and values are stored in the
// step's pages, and each row attends to its sequence so far.
struct AttentionOp {
  AttentionShape shape;
  Rows input;  // [queries | keys | values]
  RmsNorm query_norm;
  RmsNorm key_norm;
  Rows rotary;  // from RotaryOp; element i of a head pairs with i + rotary.width / 2
  float scale = 1;
  KvCache cache;
  Rows output;  // with no rows, keys and values are only stored
};

}  // namespace krait
