#pragma once

#include <span>

#include "base/token.h"
#include "cache/sequence_memory.h"
#include "ops/sampling.h"
#include "ops/step.h"

namespace krait {

inline constexpr int kSharedPrefillTokens = 64;  // on a CPU

struct RunnerLimits {
  int vocab_size = 0;
  int context_length = 0;   // prompt and output of one sequence; fits in the pages
  int max_step_tokens = 0;  // rows of one step
  int slots = 0;            // sequences that can run at once
  MemoryShape memory;
  int rollback = 0;  // the most tokens of a sequence that may be tentative
  // The prompt tokens that may share a step with a sequence that waits for its next token. Fewer would
  // waste the matrix kernels, and more would lengthen the pause between streamed tokens.
  int shared_prefill_tokens = kSharedPrefillTokens;
};

// What the engine asks of a model on a device. Slots and pages are plain numbers here. Their memory may be
// committed on first use, so callers hand out the lowest free number.
class Runner : public SequenceMemory {
 public:
  virtual const RunnerLimits& limits() const = 0;

  // Advances every sequence of the step, and answers queries[i] in answers[i]. Queries are in order of
  // row. The answer's token is kNoToken where the logits are not finite or every token is banned.
  virtual void run(const Step& step, std::span<const TokenQuery> queries,
                   std::span<TokenLogprob> answers) = 0;

  // Whether a sequence of the last run() has come out with a finite state, keys and values.
  virtual bool is_finite(size_t sequence) const = 0;

  // Like run(), with the draft model or head, which has its own part of each slot and page. It may weigh only
  // the likelier tokens of the vocabulary.
  virtual void draft(const Step& step, std::span<const TokenQuery> queries,
                     std::span<TokenLogprob> answers) = 0;
};

}  // namespace krait
