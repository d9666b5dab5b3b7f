#include "engine/transcript.h"

#include <algorithm>

namespace krait {

using enum Finish::Reason;

Transcript::Transcript(const SamplingParams& sampling, const Tokenizer& tokenizer)
    : sampling_(sampling),
      tokenizer_(tokenizer),
      detokenizer_(tokenizer, /*skip_special=*/false),
      stops_(sampling.stop_strings, sampling.keep_stop_text) {}

Finish Transcript::push(TokenId token, Finish::Reason ending, std::string& text) {
  Finish finish{.reason = ending};
  if (ending != kStopToken && is_hidden_stop(token)) {
    finish = {.reason = kStopString, .detail = std::string(tokenizer_.token_bytes(token))};
  }
  const bool is_left_out = is_hidden(token) || (ending == kStopToken && !sampling_.keep_stop_text);
  std::string piece = is_left_out ? "" : detokenizer_.push(token);
  if (finish.reason != kRunning) piece += detokenizer_.finish();
  if (const std::string_view stop = stops_.push(piece, text); !stop.empty()) {
    return {.reason = kStopString, .detail = std::string(stop)};
  }
  if (finish.reason != kRunning) stops_.finish(text);
  return finish;
}

bool Transcript::is_hidden(TokenId token) const {
  return sampling_.skip_special_tokens && tokenizer_.is_special(token) &&
         std::ranges::count(sampling_.shown_tokens, token) == 0;
}

// A stop string may spell a special token, which the text leaves out.
bool Transcript::is_hidden_stop(TokenId token) const {
  return is_hidden(token) && std::ranges::count(sampling_.stop_strings, tokenizer_.token_bytes(token)) > 0;
}

}  // namespace krait
