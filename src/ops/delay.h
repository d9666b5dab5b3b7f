#pragma once

#include <cstddef>

#include "ops/rows.h"
#include "ops/step.h"

namespace krait {

// A slot's copy of one vector for each of its latest positions, so that a token can use that of the token
// before.
struct DelayLine {
  int width = 0;
  int rollback = 0;  // the most tokens that can be taken back
  Strided slots;

  constexpr size_t slot_bytes() const {
    return sizeof(float) * (rollback + 1) * round_up(width, kPanelWidth);
  }
  // Of a position's vector, in floats from the slot's start.
  constexpr int offset_of(int position) const {
    return position % (rollback + 1) * round_up(width, kPanelWidth);
  }
  float* at(int slot, int position) const {
    return reinterpret_cast<float*>(slots[slot]) + offset_of(position);
  }
};

}  // namespace krait
