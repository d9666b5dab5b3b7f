#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/logit_adjuster.h"
#include "engine/output.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "engine/transcript.h"

namespace krait {

// What all of a model's generations share.
struct GenerationContext {
  RunnerLimits limits;
  Tokenizer tokenizer;
  std::vector<TokenId> eos_tokens;
};

// One choice of a request: what it asks of each step, and what it makes of the answers.
class Generation : public Sequence {
 public:
  // The request has passed check_requests. `context` must outlive this.
  Generation(std::shared_ptr<const Request> request, uint64_t seed, const GenerationContext& context);

  // Appends the chunk's tokens to a step's, and the queries on its rows.
  void fill_step(const Chunk& chunk, std::vector<TokenId>& tokens, std::vector<TokenQuery>& queries);

  // Takes the answers to the queries of the last fill_step.
  void accept(std::span<const TokenLogprob> answers);

  void fail(std::string cause);

  // What has been produced and not yet absorbed elsewhere.
  Output& output() { return output_; }

  int prompt_length() const { return static_cast<int>(request_->prompt.size()); }

 private:
  // Made at the first draw, so that a queued generation stays small.
  struct Drawing {
    std::vector<TokenId> stop_tokens;
    LogitAdjuster adjuster;
    Transcript transcript;

    Drawing(const SamplingParams& sampling, const GenerationContext& context);
  };

  TokenQuery score_query(int row, OutputToken& token) const;
  TokenQuery draw_query(int row);
  void append(TokenLogprob drawn);

  std::shared_ptr<const Request> request_;
  const GenerationContext& context_;
  uint64_t seed_;
  int max_length_;
  int next_scored_;  // the first position of the prompt that has yet to be scored
  std::vector<TokenId> drawn_tokens_;
  std::optional<Drawing> drawing_;
  OutputToken next_token_;
  Output output_;
};

}  // namespace krait
