#pragma once

#include <string>
#include <string_view>

#include "engine/output.h"
#include "engine/request.h"
#include "engine/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace krait {

// The text of a sequence's output, and whether it has come to an end.
class Transcript {
 public:
  // `sampling` and `tokenizer` must outlive this.
  Transcript(const SamplingParams& sampling, const Tokenizer& tokenizer);

  // Appends to `text` what the token settles. `ending` is why the output ends here whatever its text, if
  // it does; the result also accounts for the stop strings.
  Finish push(TokenId token, Finish::Reason ending, std::string& text);

 private:
  bool is_hidden(TokenId token) const;
  bool is_hidden_stop(TokenId token) const;

  const SamplingParams& sampling_;
  const Tokenizer& tokenizer_;
  Detokenizer detokenizer_;
  StopStrings stops_;
};

}  // namespace krait
