#include "grammar/library.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"

namespace krait {
namespace {

constexpr int kMaskBits = 32;
constexpr int64_t kRuleCacheBytes = int64_t{64} << 20;

// JSON allows any number of blanks in a row, and a model may write them for ever. XGrammar can bound them,
// but its grammars then take a hundred times the memory.
constexpr int kMaxBlanks = 64;
constexpr std::string_view kBlanks = " \t\r\n";
using Tokens = std::vector<TokenId>;

// XGrammar warns of the parts of a grammar that it ignores.
thread_local std::string first_warning;

// For a JSON string of bounded length, XGrammar writes a rule that lets in control characters, which JSON
// bars.
xgrammar::Grammar bar_control_characters(const xgrammar::Grammar& grammar) {
  constexpr std::string_view kLoose = R"( ::= (([^\"\\\r\n])))";
  std::string ebnf = grammar.ToString();
  bool is_changed = false;
  for (size_t at = ebnf.find(kLoose); at != std::string::npos; at = ebnf.find(kLoose, at + 1)) {
    const size_t line = ebnf.rfind('\n', at) + 1;
    if (!ebnf.substr(line, at - line).contains("_characters")) continue;
    ebnf.replace(at, kLoose.size(), R"( ::= (([^\"\\\0-\x1f])))");
    is_changed = true;
  }
  return is_changed ? xgrammar::Grammar::FromEBNF(ebnf) : grammar;
}

class XMatcher final : public Matcher {
 public:
  XMatcher(const xgrammar::CompiledGrammar& grammar, Tokens stop_tokens,
           std::shared_ptr<const Tokens> blank_tokens)
      : matcher_(grammar, std::move(stop_tokens)),
        vocabulary_(grammar.GetTokenizerInfo()),
        blank_tokens_(std::move(blank_tokens)),
        words_(ceil_div(vocabulary_.GetVocabSize(), kMaskBits)) {}

  // A model may have more tokens than its tokenizer, or fewer.
  void find_allowed(std::span<uint32_t> mask) override {
    int64_t size = std::ssize(words_);
    DLTensor tensor{.data = words_.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &size};
    matcher_.FillNextTokenBitmask(&tensor);
    words_.back() &= ~0U >> (size * kMaskBits - vocabulary_.GetVocabSize());
    if (blank_tokens_ && blanks_.back() >= kMaxBlanks) ban_blanks();
    std::fill(std::copy_n(words_.begin(), std::min(words_.size(), mask.size()), mask.begin()), mask.end(), 0);
  }

  bool advance(TokenId token) override {
    if (!matcher_.AcceptToken(token)) return false;
    const std::string& text = vocabulary_.GetDecodedVocab()[token];
    const size_t start = text.find_last_not_of(kBlanks) + 1;
    blanks_.push_back(static_cast<int>(text.size() - start) + (start == 0 ? blanks_.back() : 0));
    return true;
  }

  void go_back(int tokens) override {
    matcher_.Rollback(tokens);
    blanks_.resize(blanks_.size() - tokens);
  }

 private:
  // Unless the grammar insists on them.
  void ban_blanks() {
    std::vector<uint32_t> others = words_;
    for (const TokenId token : *blank_tokens_) others[token / kMaskBits] &= ~(1U << token % kMaskBits);
    if (std::ranges::any_of(others, [](uint32_t word) { return word != 0; })) words_ = std::move(others);
  }

  xgrammar::GrammarMatcher matcher_;
  xgrammar::TokenizerInfo vocabulary_;
  std::shared_ptr<const Tokens> blank_tokens_;
  std::vector<uint32_t> words_;
  std::vector<int> blanks_ = {0};  // in a row, at the start and after each token
};

class XGrammar final : public Grammar {
 public:
  // Without `blank_tokens`, any number of blanks may follow each other.
  XGrammar(xgrammar::CompiledGrammar compiled, std::shared_ptr<const Tokens> blank_tokens)
      : compiled_(std::move(compiled)), blank_tokens_(std::move(blank_tokens)) {}

  std::unique_ptr<Matcher> start(std::span<const TokenId> stop_tokens) const override {
    Tokens known(stop_tokens.begin(), stop_tokens.end());
    std::erase_if(known, [&](int token) { return token >= compiled_.GetTokenizerInfo().GetVocabSize(); });
    if (known.empty()) throw Error("the model has no end token; give one in stop_token_ids");
    return std::make_unique<XMatcher>(compiled_, std::move(known), blank_tokens_);
  }

  size_t bytes() const override { return compiled_.MemorySizeBytes(); }

 private:
  xgrammar::CompiledGrammar compiled_;
  std::shared_ptr<const Tokens> blank_tokens_;
};

class XLibrary final : public GrammarLibrary {
 public:
  XLibrary(Tokenizer tokenizer, std::span<const TokenId> marks)
      : tokenizer_(std::move(tokenizer)), marks_(marks.begin(), marks.end()) {}

  std::shared_ptr<const Grammar> compile(const std::string& source) override {
    std::call_once(is_prepared_, &XLibrary::prepare, this);
    first_warning.clear();
    const auto parsed = xgrammar::Grammar::FromStructuralTag(source, vocabulary_);
    if (const auto* fault = std::get_if<xgrammar::StructuralTagError>(&parsed))
      throw Error("{}", std::visit([](const std::exception& error) { return error.what(); }, *fault));
    if (!first_warning.empty()) throw Error("a part of it would not be enforced: {}", first_warning);
    const bool has_json = source.contains(R"("type":"json_schema")");
    return std::make_shared<XGrammar>(
        compiler_->CompileGrammar(bar_control_characters(std::get<xgrammar::Grammar>(parsed))),
        has_json ? blank_tokens_ : nullptr);
  }

 private:
  // XGrammar never allows a token whose text is empty.
  void prepare() {
    std::vector<std::string> texts(tokenizer_.size());
    for (TokenId token = 0; token < std::ssize(texts); ++token) {
      if (tokenizer_.is_special(token) && std::ranges::count(marks_, token) == 0) continue;
      const std::string& text = texts[token] = tokenizer_.token_bytes(token);
      if (!text.empty() && text.find_first_not_of(kBlanks) == std::string::npos)
        blank_tokens_->push_back(token);
    }
    vocabulary_.emplace(texts, xgrammar::VocabType::RAW, std::nullopt, Tokens());
    compiler_.emplace(*vocabulary_, /*max_threads=*/1, /*cache_enabled=*/true, kRuleCacheBytes);
  }

  Tokenizer tokenizer_;
  Tokens marks_;
  std::once_flag is_prepared_;
  std::shared_ptr<Tokens> blank_tokens_ = std::make_shared<Tokens>();
  std::optional<xgrammar::TokenizerInfo> vocabulary_;
  std::optional<xgrammar::GrammarCompiler> compiler_;
};

}  // namespace

std::unique_ptr<GrammarLibrary> make_grammar_library(const Tokenizer& tokenizer,
                                                     std::span<const TokenId> marks) {
  return std::make_unique<XLibrary>(tokenizer, marks);
}

}  // namespace krait

// XGrammar's hooks. By itself it would print parts of requests, and put its own files' names in errors.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw krait::Error("{}", message);
}

// Many a generated schema has oneOf, and taking it for anyOf is nearly always right.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (krait::first_warning.empty() && !message.starts_with("oneOf")) krait::first_warning = message;
}

}  // namespace xgrammar
