#include "cuda/emulator/threads.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

// Saves the registers that a callee must keep, and changes stacks. swapcontext makes a system call each time.
extern "C" void krait_switch_stack(void** old_top, void* new_top);
asm(R"(
  .pushsection .text
krait_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

// Its spare stacks are kept for each thread, and not for each fiber.
extern "C" const char* __asan_default_options() { return "detect_stack_use_after_return=0"; }

namespace krait::cuda::emulator {

Position position;

namespace {

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = (192 << 10) + 320;  // so that the stacks' tops fall into different cache sets

struct Copy {
  Words4 words;
  Words4* to;
  int group;
};

struct Fiber {
  void* top = nullptr;
  std::vector<Copy> copies;
  int groups = 0;
};

struct Warp {
  uint32_t runnable = 0;
  int arrived = 0;
  WarpWork work = nullptr;
  void* operands[kWarpSize] = {};
};

struct Barrier {
  int arrived = 0;
  uint32_t waiting[kMostThreads / kWarpSize] = {};
};

struct Block {
  void (*kernel)(const void*) = nullptr;
  const void* arguments = nullptr;
  bool backwards = false;
  int warp_count = 0;
  int living = 0;
  void* host_top = nullptr;
  Fiber fibers[kMostThreads];
  Warp warps[kMostThreads / kWarpSize];
  Barrier barriers[16];
} block;

// The next thread that can run after the current one: of its own warp if `stays`, or else of another.
int next_thread(bool stays) {
  const int first = position.thread / kWarpSize;
  for (int step = stays ? 0 : 1; step <= block.warp_count; ++step) {
    const int warp = (first + (block.backwards ? block.warp_count - step : step)) % block.warp_count;
    const uint32_t lanes = block.warps[warp].runnable;
    if (lanes == 0) continue;
    return warp * kWarpSize + (block.backwards ? std::bit_width(lanes) - 1 : std::countr_zero(lanes));
  }
  return -1;
}

void switch_to(int thread) {
  const int current = position.thread;
  if (thread == current) return;
  position.thread = thread;
  krait_switch_stack(&block.fibers[current].top, block.fibers[thread].top);
}

void suspend() {
  const int current = position.thread;
  block.warps[current / kWarpSize].runnable &= ~(1U << current % kWarpSize);
  if (const int next = next_thread(true); next >= 0) return switch_to(next);
  if (block.living > 0) fail("threads wait at a barrier or a warp instruction that others never reach");
  krait_switch_stack(&block.fibers[current].top, block.host_top);
}

void open(Barrier& barrier) {
  for (int warp = 0; warp < block.warp_count; ++warp) block.warps[warp].runnable |= barrier.waiting[warp];
  barrier = {};
}

[[noreturn]] void fiber_main() {
  for (;;) {
    block.kernel(block.arguments);
    block.fibers[position.thread].copies.clear();
    if (--block.living == block.barriers[0].arrived) open(block.barriers[0]);
    suspend();
  }
}

void start_fibers() {
  static const auto stacks = std::make_unique_for_overwrite<std::byte[]>(kStackBytes * kMostThreads);
  if (block.fibers[0].top != nullptr) return;
  for (int thread = 0; thread < kMostThreads; ++thread) {
    // Six registers, the address to return to, and a word that aligns the stack as after a call.
    auto** frame = reinterpret_cast<void**>(&stacks[kStackBytes * thread] + kStackBytes) - 8;
    std::fill_n(frame, 8, nullptr);
    frame[6] = reinterpret_cast<void*>(&fiber_main);
    block.fibers[thread].top = static_cast<void*>(frame);
  }
}

void run_block(int threads) {
  block.living = threads;
  std::fill_n(block.warps, block.warp_count, Warp{.runnable = ~0U});
  position.thread = block.backwards ? threads - 1 : 0;
  krait_switch_stack(&block.host_top, block.fibers[position.thread].top);
  for (const Barrier& barrier : block.barriers) {
    if (barrier.arrived > 0) fail("a block ended with threads at a barrier");
  }
}

}  // namespace

void run_grid(void (*kernel)(const void*), const LaunchShape& shape, const void* arguments) {
  const Grid grid = position.grid = shape.grid;
  if (shape.threads % kWarpSize != 0 || shape.threads > kMostThreads || std::max(grid.y, grid.z) > 65535)
    fail("no GPU takes a launch of this shape");
  start_fibers();
  block.kernel = kernel;
  block.arguments = arguments;
  block.backwards = !block.backwards;
  block.warp_count = shape.threads / kWarpSize;
  constexpr std::align_val_t kAlignment{1024};
  position.shared = static_cast<std::byte*>(operator new(shape.shared_bytes, kAlignment));
  const int count = grid.x * grid.y * grid.z;
  for (int i = 0; i < count; ++i) {
    const int index = block.backwards ? count - 1 - i : i;
    position.block = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
    std::memset(position.shared, 0xFF, shape.shared_bytes);
    run_block(shape.threads);
  }
  operator delete(position.shared, kAlignment);
}

void meet_at(int number, int threads) {
  Barrier& barrier = block.barriers[number];
  barrier.waiting[position.thread / kWarpSize] |= 1U << position.thread % kWarpSize;
  if (++barrier.arrived < (threads > 0 ? threads : block.living)) return suspend();
  open(barrier);
  // The warp that came last goes on last, as it would in the next stretch of the same order.
  switch_to(next_thread(false));
}

void meet_warp(WarpWork work, void* own) {
  Warp& warp = block.warps[position.thread / kWarpSize];
  if (warp.arrived > 0 && warp.work != work) fail("the lanes of a warp meet at different instructions");
  warp.work = work;
  warp.operands[position.thread % kWarpSize] = own;
  if (++warp.arrived < kWarpSize) return suspend();
  work(warp.operands);
  warp.arrived = 0;
  warp.runnable = ~0U;
}

void start_copy(void* to, const Words4& words) {
  Fiber& fiber = block.fibers[position.thread];
  fiber.copies.push_back({words, static_cast<Words4*>(to), fiber.groups});
}

void commit_copies() { ++block.fibers[position.thread].groups; }

void finish_copies(int pending_groups) {
  Fiber& fiber = block.fibers[position.thread];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - pending_groups; ++copy)
    *copy->to = copy->words;
  fiber.copies.erase(fiber.copies.begin(), copy);
}

void fail(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s (block %d, %d, %d; thread %d)\n", reason, position.block.x,
               position.block.y, position.block.z, position.thread);
  std::abort();
}

}  // namespace krait::cuda::emulator
