#pragma once

#include <cstddef>

#include "base/precision.h"
#include "ops/rows.h"
#include "ops/step.h"

namespace krait {

// What one layer caches for each token.
struct KvShape {
  KvType type = KvType::kBF16;
  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool latent = false;  // a value is the start of its key, and takes no room of its own

  constexpr size_t element_bytes() const { return is_float8(type) ? 1 : (type == KvType::kF32 ? 4 : 2); }
  // The parts of one head in a page. An 8-bit key or value has a 16-bit scale.
  constexpr size_t key_bytes() const {
    return element_bytes() * kPageTokens * round_up(key_dim, kPanelWidth);
  }
  constexpr size_t value_bytes() const {
    return latent ? 0 : element_bytes() * kPageTokens * round_up(value_dim, kPanelWidth);
  }
  constexpr size_t scale_bytes() const { return is_float8(type) ? (latent ? 2 : 4) * kPageTokens : 0; }
  constexpr size_t head_bytes() const { return key_bytes() + value_bytes() + scale_bytes(); }
  constexpr size_t page_bytes() const { return heads * head_bytes(); }
};

// Calibrated scales of an 8-bit cache: element = scale * code. A key or value that would overflow its given
// scale gets a larger one of its own, so nothing is clipped. With a scale of 0, every one does.
struct KvScales {
  float key = 0;
  float value = 0;
};

struct KvCache {
  Strided pages;  // page_bytes of each, laid out as the device likes
  KvScales scales;
  int first_position = 0;  // 0 or 1: no query sees an earlier one
};

}  // namespace krait
