#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "engine/runner.h"

namespace krait {

// A model whose logits are a hash of all the tokens before them. It keeps that hash in the state slot and
// the tokens in the pages, and fails the test unless the two agree at the start of every run.
class FakeRunner final : public Runner {
 public:
  explicit FakeRunner(const RunnerLimits& limits)
      : limits_(limits), slots_(limits.slots), pages_(limits.pages) {}

  const RunnerLimits& limits() const override { return limits_; }

  void run(const Step& step, std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) override {
    if (before_step) before_step(step);
    check_shape(step, queries);
    std::vector<State> rows;
    for (const SequenceStep& sequence : step.sequences) {
      State& state = slots_.at(sequence.state_slot);
      if (sequence.starts_empty) state = {};
      EXPECT_EQ(state.length, sequence.first_position);
      EXPECT_EQ(state.hash, replay(sequence).hash);
      for (int i = 0; i < sequence.token_count; ++i) {
        stored(sequence, state.length) = step.tokens[rows.size()];
        state.push(step.tokens[rows.size()]);
        rows.push_back(state);
      }
    }
    EXPECT_EQ(rows.size(), step.tokens.size());
    for (size_t i = 0; i < queries.size(); ++i) answers[i] = answer(rows.at(queries[i].row), queries[i]);
  }

  // The log-probability of `token` after `history`.
  static float logprob(std::span<const TokenId> history, TokenId token) {
    State state;
    for (const TokenId each : history) state.push(each);
    return state.logit(token);
  }

  static constexpr TokenId kPoison = 1;  // after a sequence that starts with it, no logit is finite

  std::function<void(const Step&)> before_step;
  std::vector<TokenId> script;  // if not empty, the tokens that every sequence draws

 private:
  static uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 31)) * 0x9E3779B97F4A7C15;
    return (value ^ (value >> 29)) * 0xBF58476D1CE4E5B9;
  }

  static float unit(uint64_t value) { return static_cast<float>(mix(value) >> 40) / (1 << 24); }

  struct State {
    uint64_t hash = 1;
    int length = 0;
    bool poisoned = false;

    void push(TokenId token) {
      poisoned = poisoned || (length == 0 && token == kPoison);
      hash = mix(hash + token);
      ++length;
    }

    float logit(TokenId token) const { return -unit(hash + token); }
  };

  void check_shape(const Step& step, std::span<const TokenQuery> queries) const {
    EXPECT_FALSE(step.tokens.empty());
    EXPECT_LE(std::ssize(step.tokens), limits_.max_step_tokens);
    EXPECT_TRUE(std::ranges::is_sorted(queries, {}, &TokenQuery::row));
    std::set<int> slots;
    std::set<int> pages;
    for (const SequenceStep& sequence : step.sequences) {
      EXPECT_GT(sequence.token_count, 0);
      EXPECT_LE(sequence.first_position + sequence.token_count, limits_.context_length);
      EXPECT_TRUE(slots.insert(sequence.state_slot).second);
      for (const int page : sequence.pages) EXPECT_TRUE(pages.insert(page).second);
    }
  }

  TokenId& stored(const SequenceStep& sequence, int position) {
    EXPECT_LT(position / kPageTokens, std::ssize(sequence.pages));
    return pages_.at(sequence.pages[position / kPageTokens])[position % kPageTokens];
  }

  State replay(const SequenceStep& sequence) {
    State state;
    while (state.length < sequence.first_position) state.push(stored(sequence, state.length));
    return state;
  }

  TokenId draw(const State& state, const TokenQuery& query) const {
    if (!script.empty()) return script.at(query.draw);
    std::vector<float> logits(limits_.vocab_size);
    for (TokenId token = 0; token < limits_.vocab_size; ++token) {
      logits[token] =
          state.logit(token) + query.filter.temperature * unit(mix(query.seed + query.draw) + token);
    }
    for (const LogitAdjustment& adjustment : query.adjustments) {
      logits.at(adjustment.token) = logits.at(adjustment.token) * adjustment.penalty + adjustment.bias;
    }
    return static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
  }

  TokenLogprob answer(const State& state, const TokenQuery& query) const {
    if (state.poisoned) return {};
    if (!query.top.empty()) {
      std::vector<TokenLogprob> all(limits_.vocab_size);
      for (TokenId token = 0; token < limits_.vocab_size; ++token) all[token] = {token, state.logit(token)};
      std::ranges::partial_sort_copy(all, query.top, std::greater(), &TokenLogprob::logprob,
                                     &TokenLogprob::logprob);
    }
    for (TokenLogprob& named : query.scored) named.logprob = state.logit(named.token);
    const TokenId token = query.given == kNoToken ? draw(state, query) : query.given;
    return {token, query.wants_logprob ? state.logit(token) : 0};
  }

  RunnerLimits limits_;
  std::vector<State> slots_;
  std::vector<std::array<TokenId, kPageTokens>> pages_;
};

}  // namespace krait
