#pragma once

#include <cstddef>

#include "base/dtype.h"
#include "ops/rows.h"
#include "ops/step.h"

namespace krait {

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;  // divides `heads`
  int head_dim = 0;
  bool gated = false;  // each query is followed by head_dim gates: output *= sigmoid(gate)
  DType kv_type = DType::kBF16;

  int query_stride() const { return head_dim * (gated ? 2 : 1); }
  int keys_offset() const { return heads * query_stride(); }
  int values_offset() const { return keys_offset() + kv_heads * head_dim; }
  int input_width() const { return values_offset() + kv_heads * head_dim; }
  int output_width() const { return heads * head_dim; }
  size_t page_bytes() const {
    return size_of(kv_type) * 2 * kv_heads * kPageTokens * round_up(head_dim, kPanelWidth);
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
  std::byte* pages = nullptr;  // [page][page_bytes], laid out as the device likes
  Rows output;
};

}  // namespace krait
