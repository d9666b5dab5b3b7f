#pragma once

#include <span>

#include "base/token.h"
#include "ops/sampling.h"
#include "ops/step.h"

namespace krait {

struct RunnerLimits {
  int vocab_size = 0;
  int context_length = 0;   // prompt and output of one sequence; fits in `pages`
  int max_step_tokens = 0;  // rows of one step
  int slots = 0;            // sequences that can run at once
  int pages = 0;            // KV pages in all
};

// What the engine asks of a model on a device. Slots and pages are plain numbers here. Their memory is
// committed on first use, so callers hand out the lowest free number.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual const RunnerLimits& limits() const = 0;

  // Advances every sequence of the step, and answers queries[i] in answers[i]. Queries are in order of
  // row. The answer's token is kNoToken where the logits are not finite or every token is banned.
  virtual void run(const Step& step, std::span<const TokenQuery> queries,
                   std::span<TokenLogprob> answers) = 0;
};

}  // namespace krait
