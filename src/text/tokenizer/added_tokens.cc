#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/regex.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

uint64_t edge(int32_t node, char byte) {
  return static_cast<uint64_t>(node) << 8 | static_cast<uint8_t>(byte);
}

bool touches_word(std::string_view before, std::string_view after) {
  static const Regex word_character(R"([\w\p{Join_Control}])");
  std::string neighbours;
  if (!before.empty()) append_character(last_character(before).code, neighbours);
  if (!after.empty()) append_character(first_character(after).code, neighbours);
  bool touches = false;
  word_character.for_each_match(neighbours, [&](ByteRange /*match*/) { touches = true; });
  return touches;
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.content.empty()) return;
  first_bytes_[static_cast<uint8_t>(token.content[0])] = true;
  int32_t node = 0;
  for (const char byte : token.content) {
    const auto [child, is_new] = children_.try_emplace(edge(node, byte), token_at_.size());
    if (is_new) token_at_.push_back(-1);
    node = child->second;
  }
  token_at_[node] = static_cast<int32_t>(tokens_.size());
  tokens_.push_back(token);
}

const AddedToken* AddedTokenFinder::longest_prefix(std::string_view text, size_t plain_size) const {
  const AddedToken* longest = nullptr;
  int32_t node = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto child = children_.find(edge(node, text[i]));
    if (child == children_.end()) break;
    node = child->second;
    const int32_t place = token_at_[node];
    if (place >= 0 && (i < plain_size || !tokens_[place].special)) longest = &tokens_[place];
  }
  return longest;
}

std::vector<AddedTokenFinder::Match> AddedTokenFinder::find_all(std::string_view text,
                                                                std::span<const ByteRange> quoted) const {
  std::vector<Match> matches;
  size_t taken = 0;  // the end of the last match
  for (size_t at = 0; at < text.size(); ++at) {
    if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
    while (!quoted.empty() && quoted[0].end <= std::max(at, quoted[0].begin)) quoted = quoted.subspan(1);
    const size_t plain_end = quoted.empty() ? text.size() : std::max(at, quoted[0].begin);
    const AddedToken* token = longest_prefix(text.substr(at), plain_end - at);
    if (token == nullptr) continue;

    ByteRange range{at, at + token->content.size()};
    at = range.end - 1;
    if (token->single_word && touches_word(text.substr(0, range.begin), text.substr(range.end))) continue;
    // A token of white space may lie in what the one before it stripped.
    range = {std::max(range.begin, taken), std::max(range.end, taken)};
    if (token->lstrip) range.begin -= trailing_space_size(text.substr(taken, range.begin - taken));
    if (token->rstrip) range.end += leading_space_size(text.substr(range.end));
    matches.push_back({range, token->id});
    taken = range.end;
  }
  return matches;
}

}  // namespace krait
