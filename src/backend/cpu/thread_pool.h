#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace krait::cpu {

// Runs the tasks of one operation on the calling thread and its workers.
//
// Each thread starts on its own run of consecutive tasks, which keeps its reads sequential, and then takes
// from the ends of the others' runs. A job waits for tasks and not for threads, so a worker that has lost
// its core holds nobody up. Workers spin between the operations of a step and sleep when none follows.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(runs_.size()); }

  // Calls body(task, thread) for every task below `tasks`, with subnormal floats flushed to zero.
  // If one throws, some may be skipped, and the exception is rethrown once the rest have ended.
  template <class Body>
  void run(int tasks, const Body& body) {
    run_ranges(tasks, [&](int first, int end, int thread) {
      for (int task = first; task < end; ++task) body(task, thread);
    });
  }

  // Likewise, with body(first, end, thread) for runs of consecutive tasks.
  template <class Body>
  void run_ranges(int tasks, const Body& body) {
    run_erased(tasks, &body, [](const void* erased, int first, int end, int thread) {
      (*static_cast<const Body*>(erased))(first, end, thread);
    });
  }

 private:
  using Invoke = void (*)(const void* body, int first, int end, int thread);

  // Unclaimed tasks: the first in the low half, and one past the last in the high half.
  struct alignas(128) Run {
    std::atomic<uint64_t> bounds = 0;
    std::pair<int, int> claim(bool from_front);  // the first task and one past the last
  };

  void run_erased(int tasks, const void* body, Invoke invoke);
  void work(int thread);
  void serve(int thread);
  void stop();

  std::vector<Run> runs_;
  std::vector<std::thread> workers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::atomic<bool> stopping_ = false;

  // A thread reads the body only while it holds a task, and so while the job cannot end.
  alignas(128) std::atomic<uint32_t> job_number_ = 0;
  const void* body_ = nullptr;
  Invoke invoke_ = nullptr;
  alignas(128) std::atomic<int> unfinished_ = 0;
};

}  // namespace krait::cpu
