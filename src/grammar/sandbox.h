#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace krait {

// Tries out a task that cannot be interrupted, on input that cannot be trusted, in a new process each time.
// The task gets less stack than any thread has.
//
// Those are forked from a small one that the constructor forks. So make it early: a fork of the whole server
// would make each page of the weights and the cache fault once more, and could inherit a lock that is held.
class Sandbox {
 public:
  using Task = std::function<void(const std::string& input)>;

  // `prepare` runs once, before the first task, and all tasks start from the memory that it leaves.
  Sandbox(const std::function<void()>& prepare, const Task& task, int cpu_seconds, size_t memory_bytes);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  // Any thread may call this. Throws an Error if the task throws, crashes or passes a limit, and a
  // std::system_error if it could not be started.
  void run(std::string_view input) const;

 private:
  int cpu_seconds_;
  size_t memory_bytes_;
  int control_ = -1;  // each message on it carries the socket of one task
  pid_t forker_ = -1;
};

}  // namespace krait
