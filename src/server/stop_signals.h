#pragma once

#include <functional>
#include <memory>

namespace krait {

// Turns SIGINT and SIGTERM into an orderly stop. Make it before any thread starts, since threads inherit
// the blocking of these signals.
class StopSignals {
 public:
  StopSignals();

  // Runs `work`. A signal meanwhile calls `stop` on another thread, and ends the process with status 0 if
  // it is still there two seconds later. At any other time, a signal ends the process at once.
  void run(const std::function<void()>& work, std::function<void()> stop);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace krait
