#pragma once

#include <functional>
#include <memory>

namespace krait {

// Turns SIGINT and SIGTERM into an orderly stop. Make it before any thread starts, since threads inherit
// the blocking of these signals.
class StopSignals {
 public:
  StopSignals();

  struct Handlers {
    std::function<bool()> drain;  // whether the work may stop now
    std::function<void()> stop;
  };

  // Runs `work`. A signal meanwhile calls `stop` on another thread, and ends the process with status 0 if
  // it is still there two seconds later. SIGTERM first calls `drain` until that agrees or another signal
  // comes. At any other time, a signal ends the process at once.
  void run(const std::function<void()>& work, Handlers handlers);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace krait
