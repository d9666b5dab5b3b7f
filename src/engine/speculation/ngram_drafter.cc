#include "engine/speculation/ngram_drafter.h"

#include <utility>

namespace krait {
namespace {

constexpr int kHashBits = 14;
constexpr int kLeastMatch = 2;
constexpr int kLongestMatch = 64;  // longer ones are no surer
constexpr int kMostCandidates = 64;
constexpr float kEvenMatch = 4;  // the length at which a guess is taken to be as often right as wrong

size_t hash_before(std::span<const TokenId> tokens, int position) {
  const uint64_t pair = uint64_t{static_cast<uint32_t>(tokens[position - 2])} << 32 | tokens[position - 1];
  return pair * 0x9E3779B97F4A7C15 >> (64 - kHashBits);
}

int match_length(std::span<const TokenId> tokens, int source) {
  const int most = std::min(source, kLongestMatch);
  int length = 0;
  while (length < most && tokens[source - 1 - length] == tokens[tokens.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

void NgramDrafter::start(const Sequence& sequence) {
  Index& index = indexes_[sequence];
  index.latest.assign(size_t{1} << kHashBits, 0);
  index.previous.assign(kLeastMatch, 0);
  index.match = {};
}

void NgramDrafter::extend(std::span<Proposal* const> proposals) {
  for (Proposal* proposal : proposals) {
    const std::span<const TokenId> tokens = proposal->sequence->tokens;
    Index& index = indexes_[*proposal->sequence];
    const int depth = static_cast<int>(proposal->tokens.size());
    if (depth == 0) index.look_up(tokens);
    if (index.match.length < kLeastMatch) continue;
    // A source that runs into the guesses repeats them.
    const size_t source = index.match.source + depth;
    const auto length = static_cast<float>(index.match.length + depth);
    proposal->add(source < tokens.size() ? tokens[source] : proposal->tokens[source - tokens.size()],
                  length / (length + kEvenMatch));
  }
}

// Among equals, the source that was being copied wins, and then the latest.
void NgramDrafter::Index::look_up(std::span<const TokenId> tokens) {
  const int end = static_cast<int>(tokens.size());
  for (int position = static_cast<int>(previous.size()); position < end; ++position)
    previous.push_back(std::exchange(latest[hash_before(tokens, position)], position));

  const int going_on = match.length > 0 ? match.source + end - matched_at : 0;
  match = {going_on, match_length(tokens, going_on)};
  matched_at = end;
  if (end < kLeastMatch) return;
  int source = latest[hash_before(tokens, end)];
  for (int tried = 0; source > 0 && tried < kMostCandidates && match.length < kLongestMatch; ++tried) {
    if (const int length = match_length(tokens, source); length > match.length) match = {source, length};
    source = previous[source];
  }
}

}  // namespace krait
