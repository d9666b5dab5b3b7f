#include "server/stop_signals.h"

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

namespace krait {

struct StopSignals::State {
  void set_stop(std::function<void()> function) {
    const std::scoped_lock lock(mutex);
    stop = std::move(function);
  }

  bool call_stop() {
    const std::scoped_lock lock(mutex);
    if (stop) stop();
    return static_cast<bool>(stop);
  }

  std::mutex mutex;
  std::function<void()> stop;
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
    // A long step or a stalled client may outlast this, and a second signal cuts it short.
    const timespec grace{.tv_sec = 2};
    if (state->call_stop()) sigtimedwait(&signals, nullptr, &grace);
    std::_Exit(0);
  }).detach();
}

void StopSignals::run(const std::function<void()>& work, std::function<void()> stop) {
  state_->set_stop(std::move(stop));
  const auto forget_stop = [](State* state) { state->set_stop({}); };
  const std::unique_ptr<State, decltype(forget_stop)> on_return(state_.get());
  work();
}

}  // namespace krait
