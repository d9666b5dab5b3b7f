#include "backend/cuda/recurrence/plan.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace krait::cuda {
namespace {

// Fewer are stepped in less time than the chunks' launches take. It is also more than any verify step has.
constexpr int kFewestChunkedTokens = 24;

RunPlan plan_run(const Run& run, int ring_length, bool uses_chunks) {
  if (run.starts_empty != 0 && run.first_position != 0)
    throw std::logic_error("a recurrent state starts empty after position 0");
  RunPlan plan{run};
  plan.chunks_begin = round_up(run.first_position, ring_length);
  plan.chunks_end = run.final_end / ring_length * ring_length;
  if (!uses_chunks || plan.chunked_count() < kFewestChunkedTokens)
    plan.chunks_begin = plan.chunks_end = run.first_position;
  return plan;
}

}  // namespace

StepPlan plan_step(Context& context, const StateFormat& format, bool uses_chunks) {
  StepPlan plan{};
  std::vector<RunPlan> runs;
  runs.reserve(context.runs.size());
  int chunk_count = 0;
  for (const Run& source : context.runs) {
    RunPlan& run = runs.emplace_back(plan_run(source, format.ring_length, uses_chunks));
    run.index = static_cast<int>(runs.size()) - 1;
    run.first_stepped = plan.stepped_count;
    run.first_chunk = chunk_count;
    plan.stepped_count += run.count - run.chunked_count();
    chunk_count += ceil_div(run.chunked_count(), kChunkTokens);
    plan.steps_before_chunks |= run.steps_before_chunks(format.rollback);
    plan.steps_after_chunks |= run.chunks_end < run.end();
  }

  const int key = uses_chunks ? format.ring_length : 0;
  plan.runs = context.step_table<RunPlan>("recurrent runs", key, [&] { return runs; });
  plan.convolved = context.step_table<RunPiece>("convolved pieces", key, [&] {
    std::vector<RunPiece> pieces;
    for (const RunPlan& run : runs) {
      for (int position = run.first_position; position < run.end(); position += kConvolvedTokens)
        pieces.push_back({run, position});
    }
    return pieces;
  });
  if (chunk_count == 0) return plan;
  plan.chunks = context.step_table<RunPiece>("recurrent chunks", key, [&] {
    std::vector<RunPiece> pieces;
    for (const RunPlan& run : runs) {
      for (int position = run.chunks_begin; position < run.chunks_end; position += kChunkTokens)
        pieces.push_back({run, position});
    }
    return pieces;
  });
  plan.chunked_runs = context.step_table<RunPlan>("chunked runs", key, [&] {
    std::erase_if(runs, [](const RunPlan& run) { return run.chunked_count() == 0; });
    std::ranges::stable_sort(runs, std::greater(), &RunPlan::chunked_count);
    return runs;
  });
  return plan;
}

}  // namespace krait::cuda
