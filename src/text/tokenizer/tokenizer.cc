#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/spec.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_gguf.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

// A part of a text, with the quoted ranges that touch it.
Prompt slice(std::string_view text, std::span<const ByteRange> quoted, ByteRange part) {
  Prompt result{std::string(text.substr(part.begin, part.end - part.begin))};
  auto range = std::ranges::upper_bound(quoted, part.begin, {}, &ByteRange::end);
  for (; range != quoted.end() && range->begin < part.end; ++range) {
    result.quoted.push_back(
        {std::max(range->begin, part.begin) - part.begin, std::min(range->end, part.end) - part.begin});
  }
  return result;
}

// Appends the added tokens in `text` to `ids`, and calls `encode_between(ByteRange)` for the text around.
template <class EncodeBetween>
void split_at_added(const AddedTokenFinder& finder, std::string_view text, std::span<const ByteRange> quoted,
                    std::vector<TokenId>& ids, const EncodeBetween& encode_between) {
  size_t done = 0;
  for (const auto& [range, id] : finder.find_all(text, quoted)) {
    if (range.begin > done) encode_between({done, range.begin});
    ids.push_back(id);
    done = range.end;
  }
  if (text.size() > done) encode_between({done, text.size()});
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(TokenizerSpec whole) : spec(std::move(whole)), model(std::move(spec.model)) {
    const TokenStrings& spellings = model.vocabulary().spellings();
    for (TokenId id = 0; id < spellings.size(); ++id) {
      if (!spellings[id].empty()) bytes.set(id, spec.decoder.to_bytes(spellings[id], false));
    }
    TokenId next_id = spellings.size();
    for (AddedToken& token : spec.added_tokens) {
      if (token.content.empty()) continue;
      token.id = find(token.content);
      if (token.id == kNoToken) token.id = next_id++;
      added[token.content] = token;
    }
    special.resize(next_id);
    for (const auto& [content, token] : added) index(token);
  }

  void index(AddedToken token) {
    if (token.normalized) {
      Prompt content{token.content};
      normalize(spec.normalizers, content);
      token.content = content.text;
    }
    (token.normalized ? normalized_finder : raw_finder).add(token);
    added_spellings[token.id] = token.content;
    bytes.set(token.id, spec.decoder.to_bytes(token.content, false));
    special[token.id] = token.special;
  }

  TokenId find(std::string_view spelling) const {
    const auto entry = added.find(spelling);
    return entry == added.end() ? model.vocabulary().find(spelling) : entry->second.id;
  }

  void encode(std::string_view text, std::span<const ByteRange> quoted, std::vector<TokenId>& ids) const {
    if (const size_t valid = valid_utf8_size(text); valid < text.size()) {
      throw Error("the text is not valid UTF-8 at byte {}", valid);
    }
    WordModel::Scratch scratch;
    const WordVisitor encode_word = [&](std::string_view word) { model.encode(word, scratch, ids); };
    split_at_added(raw_finder, text, quoted, ids, [&](ByteRange outer) {
      Prompt part = slice(text, quoted, outer);
      normalize(spec.normalizers, part);
      split_at_added(normalized_finder, part.text, part.quoted, ids, [&](ByteRange inner) {
        const std::string_view plain =
            std::string_view(part.text).substr(inner.begin, inner.end - inner.begin);
        for_each_word(spec.pre_tokenizers, plain, outer.begin + inner.begin == 0, encode_word);
      });
    });
  }

  TokenizerSpec spec;  // less its model
  WordModel model;
  std::map<std::string, AddedToken, std::less<>> added;  // by content
  std::map<TokenId, std::string> added_spellings;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  TokenStrings bytes;
  std::vector<bool> special;  // [id]
};

Tokenizer Tokenizer::from_checkpoint(const std::filesystem::path& folder) {
  if (is_gguf(folder)) return Tokenizer(read_gguf_tokenizer(GgufFile::first_shard(folder)));
  TokenizerSpec spec = read_tokenizer_json(folder / "tokenizer.json");
  apply_tokenizer_config(folder, spec);
  return Tokenizer(std::move(spec));
}

Tokenizer Tokenizer::of_bytes() {
  TokenStrings spellings;
  for (TokenId id = 0; id < 256; ++id) {
    std::string spelling;
    to_byte_level(std::string(1, static_cast<char>(id)), spelling);
    spellings.set(id, spelling);
  }
  return Tokenizer({.pre_tokenizers = {pre_tokenizer::SpellBytes{}},
                    .model = {Vocabulary(std::move(spellings))},
                    .decoder = {.byte_level = true}});
}

Tokenizer::Tokenizer(TokenizerSpec spec) : parts_(std::make_shared<Parts>(std::move(spec))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  const TokenizerSpec& spec = parts_->spec;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = spec.before_text;
  parts_->encode(text, {}, ids);
  if (add_special_tokens) ids.append_range(spec.after_text);
  return ids;
}

std::vector<TokenId> Tokenizer::encode(const Prompt& prompt) const {
  std::vector<TokenId> ids;
  parts_->encode(prompt.text, prompt.quoted, ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special) const {
  Detokenizer detokenizer(*this, skip_special);
  std::string text;
  for (const TokenId id : ids) text += detokenizer.push(id);
  return text += detokenizer.finish();
}

std::string_view Tokenizer::token_bytes(TokenId id) const { return parts_->bytes[id]; }

TokenId Tokenizer::find_token(std::string_view text) const { return parts_->find(text); }

bool Tokenizer::is_special(TokenId id) const {
  return static_cast<size_t>(id) < size() && parts_->special[id];
}

TokenId Tokenizer::eos_token() const { return find_token(parts_->spec.eos_token); }

size_t Tokenizer::size() const { return parts_->special.size(); }

const TokenDecoder& Tokenizer::decoder() const { return parts_->spec.decoder; }

std::string_view Tokenizer::spelling(TokenId id) const {
  const auto entry = parts_->added_spellings.find(id);
  if (entry != parts_->added_spellings.end()) return entry->second;
  return parts_->model.vocabulary().spellings()[id];
}

}  // namespace krait
