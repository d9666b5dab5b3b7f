#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <set>
#include <vector>

#include "engine/runner.h"

namespace krait {

// A model whose logits are a hash of all the tokens before them. It keeps that hash in the state slot and
// the tokens in the pages, and fails the test unless the two agree at the start of every run. Its draft model
// does the same in its own part of each, and mostly guesses the greedy token.
class FakeRunner final : public Runner {
 public:
  static constexpr int kMaxRollback = 7;

  explicit FakeRunner(const RunnerLimits& limits)
      : limits_(limits), slots_(limits.slots), pages_(limits.memory.pages) {
    limits_.memory.page_bytes = sizeof(Page);
    limits_.memory.slot_bytes = sizeof(Slot);
  }

  const RunnerLimits& limits() const override { return limits_; }

  void run(const Step& step, std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) override {
    if (before_step) before_step(step);
    const std::vector<State> rows = advance(0, step, queries);
    for (size_t i = 0; i < queries.size(); ++i) answers[i] = answer(rows.at(queries[i].row), queries[i]);
  }

  bool is_finite(size_t sequence) const override { return finite_.at(sequence); }

  void draft(const Step& step, std::span<const TokenQuery> queries,
             std::span<TokenLogprob> answers) override {
    const std::vector<State> rows = advance(1, step, queries);
    for (size_t i = 0; i < queries.size(); ++i) {
      const State& state = rows.at(queries[i].row);
      answers[i] = {unit(state.hash) < 0.8F ? draw(state, queries[i]) : 2, -unit(state.hash)};
    }
  }

  void copy_page(int32_t from, int32_t to) override { pages_.at(to) = pages_.at(from); }

  // Each page gets a copy, so that it shows if any of them is overwritten.
  void save_snapshot(int slot, std::span<const int32_t> pages) override {
    EXPECT_EQ(std::ssize(pages), limits_.memory.snapshot_pages);
    for (const int32_t page : pages) std::memcpy(&(pages_.at(page) = {}), &slots_.at(slot), sizeof(Slot));
  }
  void restore_snapshot(std::span<const int32_t> pages, int slot) override {
    for (const int32_t page : pages) EXPECT_TRUE(pages_.at(page) == pages_.at(pages[0]));
    std::memcpy(&slots_.at(slot), &pages_.at(pages[0]), sizeof(Slot));
  }

  void read_page(int32_t page, std::span<std::byte> out) override {
    std::memcpy(out.data(), &pages_.at(page), out.size());
  }
  void write_page(std::span<const std::byte> bytes, int32_t page) override {
    std::memcpy(&pages_.at(page), bytes.data(), bytes.size());
  }
  void read_slot(int slot, std::span<std::byte> out) override {
    std::memcpy(out.data(), &slots_.at(slot), out.size());
  }
  void write_slot(std::span<const std::byte> bytes, int slot) override {
    std::memcpy(&slots_.at(slot), bytes.data(), bytes.size());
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

    bool poisoned() const { return hash == 0; }
    void push(TokenId token) { hash = poisoned() || (hash == 1 && token == kPoison) ? 0 : mix(hash + token); }
    float logit(TokenId token) const { return -unit(hash + token); }
  };

  // One model's part of a slot.
  struct Track {
    std::array<uint64_t, kMaxRollback + 1> hashes;  // by length, modulo their number
    int final_end;
    int end;

    uint64_t& hash_at(int length) { return hashes[length % hashes.size()]; }
  };
  using Slot = std::array<Track, 2>;
  using Page = std::array<std::array<TokenId, kPageTokens>, 2>;

  // Returns the state after each row.
  std::vector<State> advance(int model, const Step& step, std::span<const TokenQuery> queries) {
    check_shape(step, queries);
    if (model == 0) finite_.clear();
    std::vector<State> rows;
    for (const SequenceStep& sequence : step.sequences) {
      Track& track = slots_.at(sequence.state_slot)[model];
      if (sequence.starts_empty) track = {{1}, 0, 0};
      State state = resume(model, sequence, track);
      for (int position = sequence.first_position; position < sequence.end(); ++position) {
        if (limits_.memory.has_kv) stored(model, sequence, position) = step.tokens[rows.size()];
        state.push(step.tokens[rows.size()]);
        track.hash_at(position + 1) = state.hash;
        rows.push_back(state);
      }
      track.final_end = sequence.final_end();
      track.end = sequence.end();
      if (model == 0) finite_.push_back(!state.poisoned());
    }
    EXPECT_EQ(rows.size(), step.tokens.size());
    return rows;
  }

  State resume(int model, const SequenceStep& sequence, Track& track) {
    State replayed;
    for (int position = 0; limits_.memory.has_kv && position < sequence.first_position; ++position)
      replayed.push(stored(model, sequence, position));
    if (limits_.memory.snapshot_pages == 0) return replayed;
    EXPECT_LE(track.final_end, sequence.final_end());
    EXPECT_LE(track.final_end, sequence.first_position);
    EXPECT_LE(sequence.first_position, track.end);
    EXPECT_TRUE(!limits_.memory.has_kv || replayed.hash == track.hash_at(sequence.first_position));
    return {track.hash_at(sequence.first_position)};
  }

  void check_shape(const Step& step, std::span<const TokenQuery> queries) const {
    EXPECT_FALSE(step.tokens.empty());
    EXPECT_LE(std::ssize(step.tokens), limits_.max_step_tokens);
    EXPECT_TRUE(std::ranges::is_sorted(queries, {}, &TokenQuery::row));
    std::set<int> slots;
    std::set<int> written_pages;
    for (const SequenceStep& sequence : step.sequences) {
      EXPECT_GT(sequence.token_count, 0);
      EXPECT_LE(sequence.first_position + sequence.token_count, limits_.context_length);
      EXPECT_TRUE(slots.insert(sequence.state_slot).second);
      EXPECT_LE(sequence.tentative, limits_.rollback);
      EXPECT_GE(std::ssize(sequence.pages), limits_.memory.pages_for(sequence.end()));
      for (int page = sequence.first_position / kPageTokens; page < std::ssize(sequence.pages); ++page)
        EXPECT_TRUE(written_pages.insert(sequence.pages[page]).second);
    }
  }

  TokenId& stored(int model, const SequenceStep& sequence, int position) {
    return pages_.at(sequence.pages[position / kPageTokens])[model][position % kPageTokens];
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
    if (state.poisoned()) return {};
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
  std::vector<Slot> slots_;
  std::vector<Page> pages_;
  std::vector<bool> finite_;
};

}  // namespace krait
