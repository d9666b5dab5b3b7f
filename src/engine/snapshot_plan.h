#pragma once

#include "engine/sequence.h"

namespace krait {

// Sets where a sequence that has just started is to leave snapshots. The cache knew `matched` of its tokens,
// and had the state for `sequence.computed` of them.
void plan_stops(Sequence& sequence, int matched);

// A stop that the sequence has passed is ignored.
void add_stop(Sequence& sequence, Landmark stop);

}  // namespace krait
