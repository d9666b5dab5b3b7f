#include "text/tokenizer/tokenizer_gguf.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/reply/reply_format.h"
#include "text/tokenizer/gguf_splitting.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

constexpr std::string_view kGgufTokenizer = "tokenizer.ggml.";

// The types of tokens. 2 is the unknown token, and 3 a control token.
constexpr int kNormalToken = 1;
constexpr int kUserDefinedToken = 4;
constexpr int kUnusedToken = 5;
constexpr int kByteToken = 6;

class GgufTokenizerReader {
 public:
  explicit GgufTokenizerReader(const GgufFile& file)
      : file_(file),
        options_(file.metadata(kGgufTokenizer)),
        roles_(read_gguf_roles(file)),
        tokens_(file.token_texts("tokens")),
        types_(number_of_each_token("token_type", kNormalToken)) {}

  TokenizerSpec read() && {
    const std::string model = options_.text("model", "");
    if (model != "gpt2" && model != "llama") refuse_kind("model");
    read_tokens();
    if (model == "gpt2") {
      read_byte_level();
    } else {
      read_sentencepiece();
    }
    spec_.after_text = added_around_text("eos_token", false);
    spec_.eos_token = roles_["eos_token"];
    return std::move(spec_);
  }

 private:
  const Vocabulary& vocabulary() const { return spec_.model.vocabulary; }

  [[noreturn]] void refuse_kind(std::string_view key) const {
    const std::string fault =
        options_.has(key) ? fmt::format("{:.80?} is not supported", options_.text(key)) : "is missing";
    options_.refuse(key, fault + "; give the original model's tokenizer with --tokenizer-path");
  }

  std::vector<double> number_of_each_token(std::string_view key, double fallback) const {
    std::vector<double> numbers = file_.token_numbers(key);
    if (numbers.empty()) numbers.assign(tokens_.size(), fallback);
    if (numbers.size() != tokens_.size() ||
        std::ranges::any_of(numbers, [](double x) { return std::isnan(x); }))
      options_.refuse(key, fmt::format("must have a number for each of the {} tokens", tokens_.size()));
    return numbers;
  }

  // Older converters give their padding other types.
  bool is_unused(TokenId id) const {
    return types_[id] == kUnusedToken ||
           (types_[id] != kNormalToken && tokens_[id] == fmt::format("[PAD{}]", id));
  }

  void read_tokens() {
    if (tokens_.empty()) options_.refuse("tokens", "is missing");
    TokenStrings spellings;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (is_unused(id)) continue;
      const std::string_view token = tokens_[id];
      spellings.set(id, token);
      if (types_[id] == kNormalToken || types_[id] == kByteToken) continue;
      if (valid_utf8_size(token) < token.size())
        options_.refuse("tokens", fmt::format("has {:.80?}, which is not UTF-8", token));
      // Some converters make every added token a control token, but reasoning is marked in plain sight.
      const bool special = types_[id] != kUserDefinedToken && token != kThinkOpener && token != kThinkCloser;
      spec_.added_tokens.push_back({.content = std::string(token), .special = special});
    }
    spec_.model.vocabulary = Vocabulary(std::move(spellings));
    for (const char* role : {"eos_token", "eot_token", "eom_token"})
      spec_.added_tokens.push_back({.content = roles_[role], .special = true});
  }

  void read_byte_level() {
    const GgufSplitting* splitting = find_gguf_splitting(options_.text("pre", ""));
    if (splitting == nullptr) refuse_kind("pre");
    if (splitting->composes)
      spec_.normalizers = {normalizer::UnicodeForm{.compose = true, .compatibility = false}};
    for (const std::string_view pattern : splitting->patterns) {
      if (pattern.empty()) break;
      spec_.pre_tokenizers.emplace_back(
          pre_tokenizer::Split{Regex(pattern), pre_tokenizer::Behavior::kIsolated});
    }
    spec_.pre_tokenizers.emplace_back(pre_tokenizer::SpellBytes{});
    spec_.decoder.byte_level = true;
    spec_.model.whole_words = splitting->whole_words;
    spec_.before_text = added_around_text("bos_token", splitting->adds_bos);
    read_merges();
  }

  void read_merges() {
    const std::vector<std::string_view> merges = file_.token_texts("merges");
    if (merges.empty()) options_.refuse("merges", "is missing");
    std::vector<SpelledMerge> pairs;
    pairs.reserve(merges.size());
    try {
      for (const std::string_view merge : merges) {
        const size_t space = merge.find(' ');
        if (space == std::string_view::npos) throw Error("{:.80?} is not a pair of tokens", merge);
        pairs.push_back({merge.substr(0, space), merge.substr(space + 1)});
      }
      spec_.model.merges = find_merges(vocabulary(), pairs);
    } catch (const Error& error) {
      options_.refuse("merges", fmt::format("is damaged: {}", error.what()));
    }
  }

  void read_sentencepiece() {
    using pre_tokenizer::Prefix;
    use_sentencepiece_spaces(options_.flag("add_space_prefix", true) ? Prefix::kFirst : Prefix::kNever,
                             spec_);
    spec_.model.byte_fallback = spec_.model.fuse_unknown = true;
    spec_.model.unknown = vocabulary().find(roles_["unk_token"]);
    spec_.before_text = added_around_text("bos_token", true);

    const std::vector<double> scores = number_of_each_token("scores", 0);
    std::vector<TokenId> pieces;
    for (TokenId id = 0; id < std::ssize(tokens_); ++id) {
      if (types_[id] == kNormalToken) pieces.push_back(id);
    }
    // A file that was converted from a tokenizer.json has one score for all, and then the ids give the order.
    std::ranges::stable_sort(pieces, std::greater(), [&](TokenId id) { return scores[id]; });
    spec_.model.merges = merges_into(pieces, vocabulary());
  }

  std::vector<TokenId> added_around_text(const std::string& role, bool by_default) {
    const TokenId id = vocabulary().find(roles_[role]);
    if (id == kNoToken || !options_.flag("add_" + role, by_default)) return {};
    return {id};
  }

  const GgufFile& file_;
  Config options_;
  std::map<std::string, std::string> roles_;
  std::vector<std::string_view> tokens_;
  std::vector<double> types_;  // [id]
  TokenizerSpec spec_;
};

}  // namespace

TokenizerSpec read_gguf_tokenizer(const GgufFile& file) { return GgufTokenizerReader(file).read(); }

std::map<std::string, std::string> read_gguf_roles(const GgufFile& file) {
  constexpr std::pair<const char*, const char*> kKeys[] = {
      {"bos_token", "bos_token_id"}, {"eos_token", "eos_token_id"},     {"eot_token", "eot_token_id"},
      {"eom_token", "eom_token_id"}, {"unk_token", "unknown_token_id"}, {"pad_token", "padding_token_id"}};
  const Config options = file.metadata(kGgufTokenizer);
  const std::vector<std::string_view> tokens = file.token_texts("tokens");
  std::map<std::string, std::string> roles;
  for (const auto& [role, key] : kKeys) {
    // Some files write -1, also as an unsigned number, for a role that no token has.
    const double id = options.number(key, -1);
    if (!(id >= 0 && id < static_cast<double>(tokens.size()))) continue;
    const std::string_view token = tokens[static_cast<size_t>(id)];
    if (valid_utf8_size(token) < token.size()) options.refuse(key, "names a token that is not UTF-8");
    roles[role] = token;
  }
  return roles;
}

}  // namespace krait
