#include "engine/batcher.h"

#include <exception>

namespace krait {
namespace {

Generation& generation_of(const Chunk& chunk) { return static_cast<Generation&>(*chunk.sequence); }

}  // namespace

void Batcher::step() {
  const std::span<const Chunk> chunks = scheduler_.next_step();
  try {
    fill_step(chunks);
    runner_.run({.tokens = tokens_, .sequences = sequences_}, queries_, answers_);
    hand_out_answers(chunks);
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
    sequences_.push_back({.first_position = chunk.first_position,
                          .token_count = chunk.token_count,
                          .state_slot = chunk.sequence->slot,
                          .starts_empty = chunk.first_position == 0,
                          .pages = chunk.sequence->pages});
    generation_of(chunk).fill_step(chunk, tokens_, queries_);
    query_ends_.push_back(queries_.size());
  }
  answers_.assign(queries_.size(), {});
}

void Batcher::hand_out_answers(std::span<const Chunk> chunks) {
  size_t begin = 0;
  for (size_t i = 0; i < chunks.size(); begin = query_ends_[i++]) {
    Generation& generation = generation_of(chunks[i]);
    const int length_before = generation.length;
    if (generation.pending() == 0 && length_before == generation.prompt_length()) {
      counts_.prompt += length_before;
    }
    generation.accept(std::span(answers_).subspan(begin, query_ends_[i] - begin));
    counts_.generated += generation.length - length_before;
  }
}

}  // namespace krait
