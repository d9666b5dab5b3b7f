#include "grammar/library.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/units.h"

namespace krait {
namespace {

constexpr int kMaskBits = 32;
constexpr int64_t kRuleCacheBytes = int64_t{256} << 20;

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
    if (ebnf.substr(line, at - line).find("_characters") == std::string::npos) continue;
    ebnf.replace(at, kLoose.size(), R"( ::= (([^\"\\\0-\x1f])))");
    is_changed = true;
  }
  return is_changed ? xgrammar::Grammar::FromEBNF(ebnf) : grammar;
}

class XMatcher final : public Matcher {
 public:
  XMatcher(const xgrammar::CompiledGrammar& grammar, std::vector<int> stop_tokens)
      : matcher_(grammar, std::move(stop_tokens)),
        tokens_(grammar.GetTokenizerInfo().GetVocabSize()),
        words_(ceil_div(tokens_, kMaskBits)) {}

  // A model may have more tokens than its tokenizer, or fewer.
  void find_allowed(std::span<uint32_t> mask) override {
    int64_t size = std::ssize(words_);
    DLTensor tensor{.data = words_.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &size};
    matcher_.FillNextTokenBitmask(&tensor);
    words_.back() &= ~0U >> (size * kMaskBits - tokens_);
    std::fill(std::copy_n(words_.begin(), std::min(words_.size(), mask.size()), mask.begin()), mask.end(), 0);
  }

  bool advance(TokenId token) override { return matcher_.AcceptToken(token); }
  void go_back(int tokens) override { matcher_.Rollback(tokens); }

 private:
  xgrammar::GrammarMatcher matcher_;
  int tokens_;
  std::vector<uint32_t> words_;
};

class XGrammar final : public Grammar {
 public:
  explicit XGrammar(xgrammar::CompiledGrammar compiled) : compiled_(std::move(compiled)) {}

  std::unique_ptr<Matcher> start(std::span<const TokenId> stop_tokens) const override {
    std::vector<int> known(stop_tokens.begin(), stop_tokens.end());
    std::erase_if(known, [&](int token) { return token >= compiled_.GetTokenizerInfo().GetVocabSize(); });
    if (known.empty()) throw Error("the model has no end token; give one in stop_token_ids");
    return std::make_unique<XMatcher>(compiled_, std::move(known));
  }

  size_t bytes() const override { return compiled_.MemorySizeBytes(); }

 private:
  xgrammar::CompiledGrammar compiled_;
};

class XLibrary final : public GrammarLibrary {
 public:
  XLibrary(Tokenizer tokenizer, std::span<const TokenId> marks)
      : tokenizer_(std::move(tokenizer)), marks_(marks.begin(), marks.end()) {}

  std::string compile(const std::string& source, size_t max_bytes) override {
    if (!compiler_)
      compiler_.emplace(vocabulary(), /*max_threads=*/1, /*cache_enabled=*/true, kRuleCacheBytes);
    first_warning.clear();
    const xgrammar::CompiledGrammar compiled = compiler_->CompileGrammar(parse(source));
    if (!first_warning.empty()) throw Error("a part of it would not be enforced: {}", first_warning);
    if (compiled.MemorySizeBytes() > max_bytes) {
      throw Error("it compiles to {}, and the limit is {}", format_bytes(compiled.MemorySizeBytes()),
                  format_bytes(max_bytes));
    }
    return compiled.SerializeJSON();
  }

  std::shared_ptr<const Grammar> load(const std::string& compiled) override {
    auto result = xgrammar::CompiledGrammar::DeserializeJSON(compiled, vocabulary());
    if (auto* grammar = std::get_if<xgrammar::CompiledGrammar>(&result))
      return std::make_shared<XGrammar>(std::move(*grammar));
    throw std::runtime_error("a compiled grammar could not be read back");
  }

 private:
  xgrammar::Grammar parse(const std::string& source) {
    const auto result = xgrammar::Grammar::FromStructuralTag(source, vocabulary());
    if (const auto* grammar = std::get_if<xgrammar::Grammar>(&result))
      return bar_control_characters(*grammar);
    throw Error("{}", std::visit([](const std::exception& error) { return error.what(); },
                                 std::get<xgrammar::StructuralTagError>(result)));
  }

  // XGrammar never allows a token whose text is empty.
  const xgrammar::TokenizerInfo& vocabulary() {
    std::call_once(has_vocabulary_, [&] {
      std::vector<std::string> texts(tokenizer_.size());
      for (TokenId token = 0; token < std::ssize(texts); ++token) {
        if (!tokenizer_.is_special(token) || std::ranges::count(marks_, token) > 0)
          texts[token] = tokenizer_.token_bytes(token);
      }
      vocabulary_.emplace(texts, xgrammar::VocabType::RAW, std::nullopt, std::vector<int32_t>());
    });
    return *vocabulary_;
  }

  Tokenizer tokenizer_;
  std::vector<TokenId> marks_;
  std::once_flag has_vocabulary_;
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
