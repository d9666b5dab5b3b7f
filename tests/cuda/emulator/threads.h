#pragma once

#include <cstddef>

#include "backend/cuda/hardware/types.h"
#include "backend/cuda/runtime/driver.h"

// A block's threads as fibers. Each runs until it must wait, and a warp runs for as long as it can, so a
// missing barrier gives a wrong result. Launches take turns to go through lanes, warps and blocks forwards
// and backwards. Shared memory starts as NaN, and is a heap block of its exact size.
namespace krait::cuda::emulator {

struct Position {
  int thread = 0;
  Grid block;
  Grid grid;
  std::byte* shared = nullptr;
};

extern Position position;

// Does the work of the GPU now, or adds it to the graph that is being captured.
void submit(std::function<void()> work);

void run_grid(void (*kernel)(const void* arguments), const LaunchShape& shape, const void* arguments);

// `threads` is 0 for all that have not ended.
void meet_at(int barrier, int threads);

// Each lane of a warp brings a pointer, and then `work` is called once with all of them.
using WarpWork = void (*)(void* const* lanes);
void meet_warp(WarpWork work, void* own);

// The words arrive as late as they may.
void start_copy(void* to, const Words4& words);
void commit_copies();
void finish_copies(int pending_groups);

[[noreturn]] void fail(const char* reason);

}  // namespace krait::cuda::emulator
