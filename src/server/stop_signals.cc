#include "server/stop_signals.h"

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

namespace krait {

struct StopSignals::State {
  void set_handlers(Handlers given) {
    const std::scoped_lock lock(mutex);
    handlers = std::move(given);
  }

  bool is_drained() {
    const std::scoped_lock lock(mutex);
    return !handlers.drain || handlers.drain();
  }

  bool call_stop() {
    const std::scoped_lock lock(mutex);
    if (handlers.stop) handlers.stop();
    return static_cast<bool>(handlers.stop);
  }

  std::mutex mutex;
  Handlers handlers;
};

StopSignals::StopSignals() : state_(std::make_shared<State>()) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, state = state_] {
    int signal = 0;
    sigwait(&signals, &signal);
    const timespec pause{.tv_nsec = 20'000'000};
    while (signal == SIGTERM && !state->is_drained() && sigtimedwait(&signals, nullptr, &pause) < 0) {
    }
    // A long step or a stalled client may outlast this, and another signal cuts it short.
    const timespec grace{.tv_sec = 2};
    if (state->call_stop()) sigtimedwait(&signals, nullptr, &grace);
    std::_Exit(0);
  }).detach();
}

void StopSignals::run(const std::function<void()>& work, Handlers handlers) {
  state_->set_handlers(std::move(handlers));
  const auto forget = [](State* state) { state->set_handlers({}); };
  const std::unique_ptr<State, decltype(forget)> on_return(state_.get());
  work();
}

}  // namespace krait
