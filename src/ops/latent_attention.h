#pragma once

#include <cstdint>
#include <span>

#include "ops/kv_cache.h"
#include "ops/linear.h"

namespace krait {

struct LatentShape {
  int heads = 0;
  int latent_dim = 0;
  int plain_dim = 0;   // of a query or key: the part that each head derives from the latent
  int rotary_dim = 0;  // and the part after it, whose key all heads share
  int value_dim = 0;
  bool interleaved = false;  // rotation pairs neighbours, not element i with i + rotary_dim / 2
  KvType kv_type = KvType::kBF16;

  constexpr int query_dim() const { return plain_dim + rotary_dim; }
  constexpr int cached_dim() const { return latent_dim + rotary_dim; }
  constexpr int expanded_dim() const { return plain_dim + value_dim; }
  constexpr int output_width() const { return heads * value_dim; }
  constexpr KvShape kv() const { return {kv_type, 1, cached_dim(), latent_dim, true}; }
};

// Two orders of the same products.
enum class LatentPath : uint8_t {
  kCheaper,   // for each sequence, by its own position and token count
  kAbsorbed,  // queries move into the latent space, and what they gather moves out of it
  kExpanded,  // each head's keys and values are rebuilt for the whole context
};

// Causal multi-head latent attention. A token caches its normalized latent c and its rotated key r, once
// for all heads. Head h attends to the keys [K_h c | r] and the values V_h c.
struct LatentAttentionOp {
  LatentShape shape;
  Rows queries;  // [head][plain | rotary]; overwritten
  Rows latents;  // [latent | rotary key]
  RmsNorm latent_norm;
  Rows rotary;  // from RotaryOp; with a width of 0 nothing is rotated
  float scale = 1;
  Matrix expansion;                                // [head][K_h | V_h], stacked
  std::span<const Matrix* const> key_absorbers;    // each K_h, transposed
  std::span<const Matrix* const> value_expanders;  // each V_h
  LatentPath path = LatentPath::kCheaper;
  KvCache cache;
  Rows output;  // with no rows, the latents are only stored
};

}  // namespace krait
