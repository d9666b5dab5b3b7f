#include "text/tokenizer/vocabulary.h"

#include <functional>
#include <utility>

namespace krait {

static_assert(FlatIndex::kAbsent == kNoToken);

void TokenStrings::set(TokenId id, std::string_view text) {
  if (id >= size()) places_.resize(id + 1);
  places_[id] = {static_cast<uint32_t>(bytes_.size()), static_cast<uint32_t>(text.size())};
  bytes_ += text;
}

Vocabulary::Vocabulary(TokenStrings spellings) : spellings_(std::move(spellings)), index_(spellings_.size()) {
  for (TokenId id = 0; id < spellings_.size(); ++id) {
    const std::string_view spelling = spellings_[id];
    if (spelling.empty()) continue;
    const auto same = [&](TokenId other) { return spellings_[other] == spelling; };
    index_.set(std::hash<std::string_view>()(spelling), same, id);
  }
}

TokenId Vocabulary::find(std::string_view spelling) const {
  const auto same = [&](TokenId id) { return spellings_[id] == spelling; };
  return index_.find(std::hash<std::string_view>()(spelling), same);
}

std::vector<TokenId> Vocabulary::find_each(std::span<const std::string_view> wanted) const {
  std::vector<TokenId> ids(wanted.size());
  for (size_t i = 0; i < ids.size(); ++i)
    ids[i] = index_.first_guess(std::hash<std::string_view>()(wanted[i]));
  for (const TokenId id : ids) __builtin_prefetch(spellings_[id].data());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (spellings_[ids[i]] != wanted[i]) ids[i] = find(wanted[i]);
  }
  return ids;
}

}  // namespace krait
