#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/token.h"

namespace krait {

using Clock = std::chrono::steady_clock;

// A token at one position. The log-probabilities are set if the request asked for them.
struct OutputToken {
  TokenId id = kNoToken;
  float logprob = 0;
  std::vector<TokenLogprob> top;
  std::vector<TokenLogprob> named;
  size_t text_end = 0;  // bytes of the output's text that were settled with this token
};

struct Finish {
  enum class Reason : uint8_t { kRunning, kStopToken, kStopString, kLength, kAborted, kFailure };

  Reason reason = Reason::kRunning;
  std::string detail;  // the stop string, or the cause of the failure
  bool is_fault_of_request = false;
};

// Over the steps after the prompt, if the engine speculates.
struct DraftCounts {
  int steps = 0;
  int drafted = 0;
  int accepted = 0;
};

// What one choice of a request has produced.
struct Output {
  // The prompt's tokens after LogprobParams::prompt_start. Complete once anything else is here.
  std::vector<OutputToken> prompt;
  std::vector<OutputToken> tokens;  // up to and with the one that stopped it
  std::string text;                 // whole characters, and nothing that may yet become a stop string
  Finish finish;
  int cached_tokens = 0;  // of the prompt, that were not computed
  int preemptions = 0;
  DraftCounts drafts;
  Clock::time_point first_token_time;

  bool finished() const { return finish.reason != Finish::Reason::kRunning; }
  bool failed() const { return finish.reason == Finish::Reason::kFailure; }
  bool aborted() const { return finish.reason == Finish::Reason::kAborted; }
  bool succeeded() const { return finished() && !failed(); }
  bool has_news() const { return finished() || !tokens.empty(); }

  // Moves a later part of the same output to the end of this one. `part` keeps its buffers.
  void absorb(Output& part);
};

}  // namespace krait
