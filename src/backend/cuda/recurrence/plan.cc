#include "backend/cuda/recurrence/plan.h"

#include <algorithm>
#include <stdexcept>

#include "ops/recurrence.h"

namespace krait::cuda {
namespace {

// Fewer are stepped in less time than the chunks' launches take.
constexpr int kFewestChunkedTokens = 24;

RunPlan plan_run(const Run& run, const StateFormat& format, bool uses_chunks) {
  const int ring_length = format.ring_length;
  if (run.starts_empty != 0 && run.first_position != 0)
    throw std::logic_error("a recurrent state starts empty after position 0");
  RunPlan plan{run};
  plan.chunks_begin = round_up(run.first_position, ring_length);
  plan.chunks_end = run.final_end / ring_length * ring_length;
  if (!uses_chunks || plan.chunked_count() < kFewestChunkedTokens)
    plan.chunks_begin = plan.chunks_end = run.first_position;
  const int records = RecurrenceShape{.format = format}.ring_records();
  const int least_folded = std::max(run.first_position - format.rollback, 0) / ring_length * ring_length;
  plan.first_recorded = std::max(plan.chunks_end, run.end() - records);
  plan.first_saving = std::max(plan.first_recorded, least_folded + records);
  return plan;
}

}  // namespace

StepPlan plan_step(Context& context, const StateFormat& format, bool uses_chunks) {
  StepPlan plan{};
  std::vector<RunPlan> runs;
  runs.reserve(context.runs.size());
  int chunk_count = 0;
  for (const Run& source : context.runs) {
    RunPlan& run = runs.emplace_back(plan_run(source, format, uses_chunks));
    run.index = static_cast<int>(runs.size()) - 1;
    run.first_stepped = plan.stepped_count;
    run.first_chunk = chunk_count;
    plan.stepped_count += run.count - run.chunked_count();
    chunk_count += ceil_div(run.chunked_count(), kChunkTokens);
    plan.steps_before_chunks |= run.steps_before_chunks(format.rollback);
    plan.steps_after_chunks |= run.chunks_end < run.end();
  }

  const int key = (format.rollback * (kMaxRingLength + 1) + format.ring_length) * 2 + (uses_chunks ? 1 : 0);
  plan.runs = context.step_table<RunPlan>("recurrent runs", key, [&] { return runs; });
  plan.stepped_runs = context.step_table<RunPlan>("stepped runs", key, [&] {
    std::vector<RunPlan> sorted = runs;
    std::ranges::stable_sort(sorted, std::greater(), [&](const RunPlan& run) {
      return run.end() / format.ring_length - run.chunks_end / format.ring_length;  // its folds
    });
    return sorted;
  });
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
