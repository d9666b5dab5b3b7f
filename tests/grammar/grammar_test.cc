#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <ctime>
#include <future>
#include <nlohmann/json.hpp>

#include "engine/constraint.h"
#include "engine/small_vocabulary.h"
#include "grammar/compiler.h"

namespace krait {
namespace {

using testing::HasSubstr;
using Tokens = std::vector<TokenId>;

template <class Thrown = Error>
auto fails_with(const char* cause) {
  return testing::ThrowsMessage<Thrown>(HasSubstr(cause));
}

// ThreadSanitizer holds a signal back until a call that it intercepts, such as this clock's.
void spin(double seconds) {
  for (const std::clock_t start = std::clock(); std::clock() - start < seconds * CLOCKS_PER_SEC;)
    std::ignore = std::chrono::steady_clock::now();
}

void misbehave(const std::string& how) {
  if (how == "throw") throw Error("a first line\nand a second");
  if (how == "crash") raise(SIGKILL);
  if (how == "spin") spin(100);
  if (how == "grow") throw Error("{}", std::string(size_t{1} << 30, 'x'));
  if (how.size() > 10) throw Error("{} bytes", how.size());
}

TEST(Sandbox, OutlivesItsTasks) {
  const Sandbox sandbox([] {}, misbehave, /*cpu_seconds=*/1, /*memory_bytes=*/100'000'000);
  EXPECT_THAT([&] { sandbox.run("throw"); }, testing::ThrowsMessage<Error>("a first line"));
  EXPECT_THAT([&] { sandbox.run("crash"); }, fails_with("crashed"));
  EXPECT_THAT([&] { sandbox.run("spin"); }, fails_with("more than 1 s"));
#if !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)  // their allocators end the process instead
  EXPECT_THAT([&] { sandbox.run("grow"); }, fails_with("more than 100.0 MB"));
#endif
  EXPECT_THAT([&] { sandbox.run(std::string(3'000'000, 'a')); }, fails_with("3000000 bytes"));
  EXPECT_NO_THROW(sandbox.run("behave"));
}

TEST(GrammarCompiler, CompilesOnceForManyThreads) {
  GrammarCompiler compiler(small_tokenizer(), {.pending = 1});
  std::vector<std::future<std::shared_ptr<const Grammar>>> results(8);
  for (auto& result : results)
    result = std::async(std::launch::async, [&] { return compiler.compile(regex_pattern("a+")); });
  const auto grammar = compiler.compile(regex_pattern("a+"));
  for (auto& result : results) EXPECT_EQ(result.get(), grammar);
}

TEST(GrammarCompiler, DropsTheOldestGrammarThatIsNotInUse) {
  GrammarCompiler compiler(small_tokenizer(), {.cache_bytes = 220'000});  // for three
  const auto compile = [&](const char* regex) { return compiler.compile(regex_pattern(regex)); };
  auto held = compile("a");
  const std::weak_ptr<const Grammar> used_again = compile("b"), unused = compile("c");
  compile("b");
  const auto also_held = compile("ab");
  EXPECT_TRUE(unused.expired());
  const auto third_held = used_again.lock();
  EXPECT_EQ(compile("b"), third_held);
  EXPECT_THAT([&] { compile("c"); }, fails_with<Busy>("room for grammars"));
  held.reset();
  EXPECT_NE(compile("c"), nullptr);
}

TEST(GrammarCompiler, RefusesWhatIsTooLarge) {
  GrammarCompiler compiler(small_tokenizer(), {.compiled_bytes = 10});
  EXPECT_THAT([&] { compiler.compile(regex_pattern("a")); }, fails_with("the limit is 10 B"));
}

Tokens tokens_in(std::span<const uint32_t> mask) {
  Tokens tokens;
  for (TokenId token = 0; token < std::ssize(mask) * 32; ++token) {
    if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
  }
  return tokens;
}

const Tokens kStops = {kEos};

TEST(Constraint, LooksPastDraftsAndStaysWhereItIs) {
  const auto grammar = GrammarCompiler(small_tokenizer()).compile(regex_pattern("abc?é?"));
  Constraint constraint(*grammar, kStops, /*vocab_size=*/70);
  constraint.look_ahead(Tokens{kA, kB, kEos, kC});
  EXPECT_EQ(tokens_in(constraint.allowed(0)), (Tokens{kA, kAb}));
  EXPECT_EQ(tokens_in(constraint.allowed(1)), Tokens{kB});
  EXPECT_EQ(tokens_in(constraint.allowed(2)), (Tokens{kEos, kC, kLead}));
  EXPECT_TRUE(constraint.allowed(3).empty());

  constraint.advance(kAb);
  constraint.look_ahead(Tokens{kLead, kTurn, kTrail});
  EXPECT_EQ(tokens_in(constraint.allowed(0)), (Tokens{kEos, kC, kLead}));
  EXPECT_EQ(tokens_in(constraint.allowed(1)), Tokens{kTrail});
  EXPECT_TRUE(constraint.allowed(2).empty());
  EXPECT_EQ(constraint.fault(), "");
}

TEST(Constraint, AllowsNoSpecialOrPaddingTokenInFreeText) {
  const auto grammar = GrammarCompiler(small_tokenizer()).compile(text_through("!"));
  Constraint constraint(*grammar, kStops, /*vocab_size=*/70);
  constraint.look_ahead({});
  EXPECT_THAT(tokens_in(constraint.allowed(0)),
              testing::Each(testing::AllOf(testing::Gt(kEos), testing::Lt(kTurn))));
}

TEST(Constraint, ReportsADeadEndAndAMissingStopToken) {
  const auto grammar = GrammarCompiler(small_tokenizer()).compile(regex_pattern("az"));
  Constraint constraint(*grammar, kStops, kVocabSize);
  constraint.advance(kA);
  constraint.look_ahead({});
  constraint.advance(kB);
  EXPECT_THAT(constraint.fault(), HasSubstr("no token"));
  EXPECT_THAT(Constraint(*grammar, {}, kVocabSize).fault(), HasSubstr("no end token"));
}

struct SlowGrammar : Grammar, Matcher {
  std::unique_ptr<Matcher> start(std::span<const TokenId> /*stop_tokens*/) const override {
    return std::make_unique<SlowGrammar>();
  }
  size_t bytes() const override { return 0; }
  void find_allowed(std::span<uint32_t> /*mask*/) override { spin(0.45); }
  bool advance(TokenId /*token*/) override { return true; }
  void go_back(int /*tokens*/) override {}
};

TEST(Constraint, GivesUpOnAGrammarThatStaysSlow) {
  Constraint constraint(SlowGrammar(), kStops, kVocabSize);
  constraint.look_ahead({});
  EXPECT_EQ(constraint.fault(), "");
  constraint.look_ahead({});
  constraint.look_ahead({});
  EXPECT_THAT(constraint.fault(), HasSubstr("too long"));
}

}  // namespace
}  // namespace krait
