#include "text/tokenizer/word_model.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <string>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

uint64_t pack(int32_t high, int32_t low) {
  return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
}

}  // namespace

std::vector<Merge> find_merges(const Vocabulary& vocabulary, std::span<const SpelledMerge> spelled) {
  constexpr size_t kBatch = 64;
  std::array<std::string, kBatch> sums;
  std::vector<std::string_view> wanted;
  std::vector<Merge> merges;
  merges.reserve(spelled.size());
  for (const auto batch : std::views::chunk(spelled, kBatch)) {
    wanted.clear();
    for (auto sum = sums.begin(); const auto& [left, right] : batch)
      wanted.insert(wanted.end(), {left, right, (*sum++).assign(left).append(right)});
    const std::vector<TokenId> ids = vocabulary.find_each(wanted);
    for (size_t i = 0; i < ids.size(); i += 3) {
      if (ids[i] == kNoToken || ids[i + 1] == kNoToken || ids[i + 2] == kNoToken) {
        throw Error("the merge of {:.80?} and {:.80?} needs a token that the vocabulary lacks", wanted[i],
                    wanted[i + 1]);
      }
      merges.push_back({ids[i], ids[i + 1], ids[i + 2]});
    }
  }
  return merges;
}

WordModel::WordModel(WordModelSpec spec) : spec_(std::move(spec)), ranks_(spec_.merges.size()) {
  const std::vector<Merge>& merges = spec_.merges;
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const Merge& merge = merges[rank];
    const auto same = [&](int32_t i) {
      return merges[i].left == merge.left && merges[i].right == merge.right;
    };
    ranks_.set(pack(merge.left, merge.right), same, static_cast<int32_t>(rank));
  }
  for (char32_t code = 0; code < low_characters_.size(); ++code) {
    std::string character;
    append_character(code, character);
    low_characters_[code] = vocabulary().find(character);
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = spec_.byte_fallback ? vocabulary().find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
}

void WordModel::encode(std::string_view word, Scratch& scratch, std::vector<TokenId>& ids) const {
  if (const TokenId id = spec_.whole_words ? vocabulary().find(word) : kNoToken; id != kNoToken) {
    ids.push_back(id);
  } else if (spec_.split_words) {
    spell(word, scratch);
    merge(scratch);
    for (const Scratch::Symbol& symbol : scratch.symbols) {
      if (symbol.id != kNoToken) ids.push_back(symbol.id);
    }
  } else if (spec_.unknown != kNoToken) {
    ids.push_back(spec_.unknown);
  } else {
    throw Error("the tokenizer has no token for {:.80?}, and none for unknown words", word);
  }
}

int32_t WordModel::find_rank(TokenId left, TokenId right) const {
  const auto same = [&](int32_t i) { return spec_.merges[i].left == left && spec_.merges[i].right == right; };
  return ranks_.find(pack(left, right), same);
}

void WordModel::spell(std::string_view word, Scratch& scratch) const {
  scratch.symbols.clear();
  const auto add = [&](TokenId id) {
    const auto place = static_cast<int32_t>(scratch.symbols.size());
    scratch.symbols.push_back({id, place - 1, place + 1});
  };
  const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };

  bool after_unknown = false;
  while (!word.empty()) {
    const Utf8Character character = first_character(word);
    const std::string_view bytes = word.substr(0, character.size);
    word.remove_prefix(character.size);
    const bool is_low = character.code < low_characters_.size();
    const bool fused = std::exchange(after_unknown, false) && spec_.fuse_unknown;
    if (const TokenId id = is_low ? low_characters_[character.code] : vocabulary().find(bytes);
        id != kNoToken) {
      add(id);
    } else if (std::ranges::count(bytes, kNoToken, byte_token) == 0) {
      for (const char byte : bytes) add(byte_token(byte));
    } else if (spec_.unknown != kNoToken) {
      if (!fused) add(spec_.unknown);
      after_unknown = true;
    }
  }
}

void WordModel::merge(Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  auto& queue = scratch.queue;
  const auto count = static_cast<int32_t>(symbols.size());
  const auto offer = [&](int32_t left) {
    if (left < 0 || symbols[left].next == count) return;
    const int32_t rank = find_rank(symbols[left].id, symbols[symbols[left].next].id);
    if (rank == FlatIndex::kAbsent) return;
    queue.push_back(pack(rank, left));
    std::ranges::push_heap(queue, std::greater());
  };

  for (int32_t place = 0; place < count; ++place) offer(place);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const Merge& merge = spec_.merges[queue.back() >> 32];
    const auto place = static_cast<int32_t>(queue.back());
    queue.pop_back();

    // An earlier merge may have taken either symbol.
    Scratch::Symbol& left = symbols[place];
    if (left.id != merge.left || left.next == count || symbols[left.next].id != merge.right) continue;
    Scratch::Symbol& right = symbols[left.next];
    left.id = merge.result;
    left.next = right.next;
    right.id = kNoToken;
    if (left.next != count) symbols[left.next].previous = place;
    offer(left.previous);
    offer(place);
  }
}

}  // namespace krait
