#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/constraint.h"
#include "engine/logit_adjuster.h"
#include "engine/output.h"
#include "engine/request.h"
#include "engine/sequence.h"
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

  // Appends the chunk's tokens and drafts to a step's, and the queries on its rows.
  void fill_step(const Chunk& chunk, std::vector<TokenId>& step_tokens, std::vector<TokenQuery>& queries);

  // Takes the answers to the queries of the last fill_step. Returns how many of the drafts were right.
  //
  // Each token is drawn just as it would be without drafts, and a draft is right if it is that token.
  int accept(const Chunk& chunk, std::span<const TokenLogprob> answers);

  void fail(std::string cause);

  // What has been produced and not yet absorbed elsewhere.
  Output& output() { return output_; }

  int prompt_length() const { return static_cast<int>(request_->prompt.size()); }

 private:
  // Made at the first draw, so that a queued generation stays small.
  struct Drawing {
    std::vector<TokenId> stop_tokens;
    LogitAdjuster adjuster;
    std::optional<Constraint> constraint;
    Transcript transcript;
    std::vector<TokenId> tokens;           // the prompt and the output
    std::vector<OutputToken> candidates;   // for the next token, and the one after each draft
    std::vector<LogitAdjuster> forecasts;  // as `adjuster` would be after each draft
    size_t text_size = 0;

    Drawing(const Request& request, const GenerationContext& context);
  };

  TokenQuery score_query(int row, OutputToken& token) const;
  void add_draw_queries(int row, std::span<const TokenId> drafts, std::vector<TokenQuery>& queries);
  void take_draw(TokenLogprob drawn, OutputToken& candidate);
  void append(TokenLogprob drawn, OutputToken& candidate);

  std::shared_ptr<const Request> request_;
  const GenerationContext& context_;
  uint64_t seed_;
  std::optional<Drawing> drawing_;
  Output output_;
};

}  // namespace krait
