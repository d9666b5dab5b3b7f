#include "engine/output.h"

#include <iterator>
#include <utility>

namespace krait {
namespace {

void move_tokens(std::vector<OutputToken>& from, std::vector<OutputToken>& to) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from.clear();
}

}  // namespace

void Output::absorb(Output& part) {
  move_tokens(part.prompt, prompt);
  move_tokens(part.tokens, tokens);
  text += part.text;
  part.text.clear();
  finish = std::exchange(part.finish, {});
  cached_tokens = part.cached_tokens;
  drafts = part.drafts;
  preemptions = part.preemptions;
  first_token_time = part.first_token_time;
}

}  // namespace krait
