#pragma once

#include <bit>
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
  constexpr float* at(int slot, int position) const {
    return std::bit_cast<float*>(slots[slot]) + position % (rollback + 1) * round_up(width, kPanelWidth);
  }
};

}  // namespace krait
