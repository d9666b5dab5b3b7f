#include "engine/batcher.h"

#include <exception>

#include "ops/device_failure.h"

namespace krait {
namespace {

Generation& generation_of(const Chunk& chunk) { return static_cast<Generation&>(*chunk.sequence); }

}  // namespace

Batcher::Batcher(Runner& runner, const CacheOptions& cache, std::unique_ptr<Drafter> drafter, bool adaptive)
    : runner_(runner),
      cache_(runner.limits().memory, runner, cache),
      speculator_(drafter ? std::make_unique<Speculator>(std::move(drafter), adaptive) : nullptr),
      scheduler_(runner.limits(), cache_, speculator_.get()) {}

void Batcher::step() {
  const std::span<Chunk> chunks = scheduler_.next_step();
  try {
    if (speculator_) speculator_->propose(chunks);
    fill_step(chunks);
    runner_.run({.tokens = tokens_, .sequences = sequences_}, queries_, answers_);
    if (speculator_) speculator_->step_has_run();
    hand_out_answers(chunks);
    if (speculator_) speculator_->learn(chunks);
  } catch (const DeviceFailure&) {
    throw;
  } catch (const std::exception& error) {
    for (const Chunk& chunk : chunks) generation_of(chunk).fail(error.what());
  }
}

void Batcher::fill_step(std::span<const Chunk> chunks) {
  tokens_.clear();
  sequences_.clear();
  queries_.clear();
  query_ends_.clear();
  for (const Chunk& chunk : chunks) {
    const auto drafts = static_cast<int>(chunk.drafts.size());
    sequences_.push_back({.first_position = chunk.first_position,
                          .token_count = chunk.token_count + drafts,
                          .state_slot = chunk.sequence->slot,
                          .starts_empty = chunk.first_position == 0,
                          .pages = chunk.sequence->pages,
                          .tentative = drafts});
    generation_of(chunk).fill_step(chunk, tokens_, queries_);
    query_ends_.push_back(queries_.size());
    counts_.computed += chunk.token_count;
  }
  answers_.assign(queries_.size(), {});
}

void Batcher::hand_out_answers(std::span<const Chunk> chunks) {
  size_t begin = 0;
  for (size_t i = 0; i < chunks.size(); begin = query_ends_[i++]) {
    Generation& generation = generation_of(chunks[i]);
    if (!runner_.is_finite(i)) {
      generation.fail("the model's state is not finite for this sequence");
      continue;
    }
    const int length_before = generation.length();
    if (chunks[i].end() == length_before && length_before == generation.prompt_length()) {
      counts_.prompt += length_before;
    }
    const int accepted =
        generation.accept(chunks[i], std::span(answers_).subspan(begin, query_ends_[i] - begin));
    counts_.generated += generation.length() - length_before;
    if (!generation.output().failed()) scheduler_.complete(chunks[i], accepted);
  }
}

}  // namespace krait
