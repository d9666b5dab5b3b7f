#include "backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

#if HWY_ARCH_X86
#include <xmmintrin.h>
#endif

namespace krait::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kSpinTime = std::chrono::milliseconds(2);  // longer than the gap between two steps
constexpr int kPausesPerYield = 256;

// Returns whether `done` came true by the deadline. Yielding lets the server's other threads in.
template <class Done>
bool spin_until(Clock::duration patience, Done done) {
  for (Clock::time_point start;; std::this_thread::yield()) {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (done()) return true;
      hwy::Pause();
    }
    if (start == Clock::time_point()) start = Clock::now();
    if (Clock::now() - start > patience) return false;
  }
}

// Decayed states and softmax tails are full of subnormals, which many x86 cores handle in microcode.
class FlushSubnormals {
#if HWY_ARCH_X86
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushResultsAndInputs); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

// Claims shrink as the run empties: the first ones save atomic operations, and the last ones even out the
// work.
std::pair<int, int> ThreadPool::Run::claim(bool from_front) {
  for (uint64_t seen = bounds.load(std::memory_order_relaxed);;) {
    const auto first = static_cast<int>(seen & UINT32_MAX);
    const auto end = static_cast<int>(seen >> 32);
    if (first == end) return {};
    const int count = ceil_div(end - first, 3);
    const uint64_t rest = from_front ? seen + count : seen - (static_cast<uint64_t>(count) << 32);
    if (bounds.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
      return from_front ? std::pair(first, first + count) : std::pair(end - count, end);
    }
  }
}

ThreadPool::ThreadPool(int threads) : runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back(&ThreadPool::serve, this, thread);
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++job_number_;
  job_number_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_erased(int tasks, const void* body, Invoke invoke) {
  [[maybe_unused]] const FlushSubnormals flush;
  if (tasks <= 1 || size() == 1) return invoke(body, 0, tasks, 0);
  body_ = body;
  invoke_ = invoke;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto first_task = [&](int thread) { return (uint64_t{1} * tasks * thread + size() - 1) / size(); };
  for (int thread = 0; thread < size(); ++thread) {
    runs_[thread].bounds.store(first_task(thread) | first_task(thread + 1) << 32, std::memory_order_release);
  }
  ++job_number_;
  job_number_.notify_all();
  work(0);
  spin_until(Clock::duration::max(), [&] { return unfinished_.load(std::memory_order_acquire) == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(int thread) {
  int finished = 0;
  for (int distance = 0; distance < size(); ++distance) {
    Run& run = runs_[(thread + distance) % size()];
    while (true) {
      const auto [first, end] = run.claim(distance == 0);
      if (first == end) break;
      try {
        invoke_(body_, first, end, thread);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex_);
        failure_ = std::current_exception();
      }
      finished += end - first;
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(int thread) {
  [[maybe_unused]] const FlushSubnormals flush;
  for (uint32_t seen = 0; !stopping_; work(thread)) {
    if (!spin_until(kSpinTime, [&] { return job_number_ != seen; })) job_number_.wait(seen);
    seen = job_number_;
  }
}

}  // namespace krait::cpu
