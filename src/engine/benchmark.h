#pragma once

#include <vector>

#include "engine/model_runner.h"

namespace krait {

// Each of `sequences` is given `context` tokens untimed, and then `tokens` more against the clock.
struct Workload {
  bool decode = false;  // one sampled token a step, not a prompt in chunks
  int sequences = 1;
  int context = 0;
  int tokens = 0;
  int width = 1;  // tokens of a sequence in each step of a decode, as when drafts are verified
};

struct Speed {
  double tokens_per_second = 0;  // of all sequences together
  double bytes_per_second = 0;   // of the weights, states, keys and values that the steps must read
  DeviceLimits limits;           // the mean of those measured just before and just after
  // The time that reading those bytes, or the weights' multiply-adds, would take alone, whichever is
  // longer, over the time taken.
  double share_of_limit = 0;
  bool memory_bound = false;
};

// Runs random tokens through the runner, which must have no other user.
Speed measure_speed(ModelRunner& runner, const Workload& workload);

}  // namespace krait
