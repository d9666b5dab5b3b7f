#pragma once

#include <span>
#include <vector>

#include "backend/cuda/context.h"

// How a step's tokens are shared out among the kernels of a recurrence.
namespace krait::cuda {

inline constexpr int kChunkTokens = 32;
inline constexpr int kConvolvedTokens = 32;  // by one block; at least the taps of any convolution

// The positions from chunks_begin to chunks_end go through tensor cores, a chunk at a time. They are final,
// and start and end at a fold, so chunks know nothing of the ring. The other positions are stepped.
struct RunPlan : Run {
  int index = 0;
  int chunks_begin = 0;  // both are first_position if there are no chunks
  int chunks_end = 0;
  int first_stepped = 0;  // among the step's stepped tokens
  int first_chunk = 0;
  int first_recorded = 0;  // the position from which tokens go into the ring
  int first_saving = 0;    // and from which they may replace a record that this step folds

  constexpr int chunked_count() const { return chunks_end - chunks_begin; }
  constexpr bool is_chunked(int position) const { return position >= chunks_begin && position < chunks_end; }
  constexpr int row(int position) const { return first_row + position - first_position; }
  constexpr int stepped_row(int position) const {
    return first_stepped + position - first_position - (position >= chunks_end ? chunked_count() : 0);
  }
  constexpr int chunked_row(int position) const {
    return first_chunk * kChunkTokens + position - chunks_begin;
  }
  // Whether the slot's state may lag behind the first chunk.
  constexpr bool steps_before_chunks(int rollback) const {
    return chunked_count() > 0 && starts_empty == 0 && (chunks_begin > first_position || rollback > 0);
  }
};

// The tokens of a run from a position on, as many as its kernel takes.
struct RunPiece {
  RunPlan run;
  int position = 0;
};

struct StepPlan {
  Context::Table<RunPlan> runs;
  Context::Table<RunPlan> stepped_runs;  // those that take longest come first
  Context::Table<RunPiece> convolved;    // each kConvolvedTokens of every run
  Context::Table<RunPiece> chunks;
  Context::Table<RunPlan> chunked_runs;
  int stepped_count = 0;
  bool steps_before_chunks = false;
  bool steps_after_chunks = false;  // or has runs with no chunks
};

StepPlan plan_step(Context& context, const StateFormat& format, bool uses_chunks);

}  // namespace krait::cuda
