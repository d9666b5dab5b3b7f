// Drives a real model in ways that a server cannot be asked to. Token ids come on standard input.
//
//   draft_probe head FOLDER     the MTP head's log-probabilities, a line for each draft: start, depth, values
//   draft_probe script FOLDER   decodes with drafts that go wrong at each place in turn, in each state type
//   and with
//                               the cache on and off; a line for each run: drafts accepted, tokens,
//                               log-probabilities

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <iostream>
#include <iterator>
#include <numeric>

#include "engine/batcher.h"
#include "engine/model_runner.h"

namespace krait {
namespace {

using Tokens = std::vector<TokenId>;

constexpr int kRollback = 4;

RunnerOptions options_for(const char* folder, DType state_type, int rollback) {
  return {.model = {.checkpoint = folder,
                    .precision = {.compute = ComputeType::kFloat32,
                                  .state = {.type = state_type, .rollback = rollback}}},
          .threads = 1,
          .context_length = 256,
          .max_running_requests = 1,
          .caches_prefixes = true};
}

void print_head(const char* folder, const Tokens& tokens) {
  RunnerOptions options = options_for(folder, DType::kF32, kRollback);
  options.model.mtp = true;
  ModelRunner runner(options);
  std::vector<int32_t> pages(8);
  std::iota(pages.begin(), pages.end(), 0);
  const auto run = [&](int first, const Tokens& own, int tentative) {
    const SequenceStep sequence{first, static_cast<int>(own.size()), 0, first == 0, pages, tentative};
    runner.run({own, {&sequence, 1}}, {}, {});
  };
  const auto draft = [&](int start) {
    for (int depth = 0; depth < 3; ++depth) {
      std::vector<TokenLogprob> all(runner.limits().vocab_size);
      for (TokenId token = 0; TokenLogprob& entry : all) entry.token = token++;
      const SequenceStep sequence{start + depth, 1, 0, false, pages, depth};
      const TokenQuery query{.given = 0, .scored = all};
      TokenLogprob answer;
      runner.draft({{&tokens.at(start + depth), 1}, {&sequence, 1}}, {&query, 1}, {&answer, 1});
      fmt::print("{} {}", start, depth + 1);
      for (const TokenLogprob& entry : all) fmt::print(" {}", entry.logprob);
      fmt::print("\n");
    }
  };
  run(0, {tokens.at(0)}, 0);
  draft(1);
  run(1, Tokens(&tokens.at(1), &tokens.at(39)), 0);
  run(39, Tokens(&tokens.at(39), &tokens.at(62)), 0);
  draft(62);
  run(62, {tokens.at(62), tokens.at(63), 7, 7, 7}, 4);  // one draft is right
  draft(64);
}

// Knows the answer. From step to step it has one more draft right, and every so often none at all.
class ScriptedDrafter final : public Drafter {
 public:
  explicit ScriptedDrafter(const Tokens& answer) : answer_(answer) {}

  void extend(std::span<Proposal* const> proposals) override {
    Proposal& proposal = *proposals[0];
    if (proposal.tokens.empty()) right_ = (right_ + 1) % (kRollback + 2);
    if (right_ > kRollback) return;
    const TokenId next = answer_.at(proposal.sequence->length() + proposal.tokens.size());
    proposal.add(std::ssize(proposal.tokens) == right_ ? next ^ 1 : next, 1);
  }

 private:
  const Tokens& answer_;
  int right_ = 0;
};

// Two turns, the second of which may resume after the first's last accepted draft.
Tokens decode(const char* folder, const Tokens& prompt, DType state_type, bool cached, const Tokens* answer) {
  ModelRunner runner(options_for(folder, state_type, answer != nullptr ? kRollback : 0));
  const GenerationContext context{runner.limits(), Tokenizer::from_checkpoint(folder)};
  Batcher batcher(runner, {.enabled = cached, .interval = 13},
                  answer != nullptr ? std::make_unique<ScriptedDrafter>(*answer) : nullptr);
  Tokens tokens = prompt;
  std::vector<float> logprobs;
  int accepted = 0;
  for (int turn = 0; turn < 2; ++turn) {
    const Request request{tokens,
                          {.filter = {.temperature = 0}, .frequency_penalty = 0.3F, .max_new_tokens = 70},
                          LogprobParams{}};
    Generation generation(std::make_shared<const Request>(request), 0, context);
    batcher.add(generation);
    while (!generation.output().finished()) batcher.step();
    batcher.remove(generation);
    tokens.assign(generation.tokens.begin(), generation.tokens.end());
    for (const OutputToken& token : generation.output().tokens) logprobs.push_back(token.logprob);
    accepted += generation.output().drafts.accepted;
  }
  fmt::print("{};{};{}\n", accepted, fmt::join(tokens, " "), fmt::join(logprobs, " "));
  return tokens;
}

}  // namespace
}  // namespace krait

int main(int /*count*/, char** arguments) {  // NOLINT(bugprone-exception-escape)
  using namespace krait;
  spdlog::set_level(spdlog::level::off);
  const Tokens tokens(std::istream_iterator<TokenId>(std::cin), {});
  if (std::string_view(arguments[1]) == "head") {
    print_head(arguments[2], tokens);
    return 0;
  }
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Tokens answer = decode(arguments[2], tokens, type, false, nullptr);
    for (const bool cached : {false, true}) decode(arguments[2], tokens, type, cached, &answer);
  }
}
