#include "checkpoint/hub/progress.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/units.h"

namespace krait {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kBarWidth = 20;

}  // namespace

DownloadProgress::DownloadProgress(std::string name, uint64_t total, uint64_t done)
    : name_(std::move(name)), total_(total), done_at_start_(done), on_terminal_(isatty(STDERR_FILENO) == 1) {}

DownloadProgress::~DownloadProgress() {
  if (has_drawn_) std::fputc('\n', stderr);
}

void DownloadProgress::update(uint64_t done) {
  const Clock::time_point now = Clock::now();
  const bool completes_bar = on_terminal_ && done == total_;
  if (now - shown_ < (on_terminal_ ? 100ms : 10s) && !completes_bar) return;
  shown_ = now;

  const double seconds = std::chrono::duration<double>(now - start_).count();
  const double rate = static_cast<double>(done - std::min(done, done_at_start_)) / seconds;
  const std::string state =
      fmt::format("{:3}% of {}, {:.1f} MB/s", 100 * done / total_, format_bytes(total_), rate / 1e6);
  if (on_terminal_) {
    // Within 80 columns, since a wrapped line cannot be redrawn. The end of a name tells shards apart.
    const std::string_view label = std::string_view(name_).substr(std::max<size_t>(name_.size(), 26) - 26);
    fmt::print(stderr, "\r{:26} [{:{}}] {}\x1b[K", label, std::string(kBarWidth * done / total_, '='),
               kBarWidth, state);
    has_drawn_ = true;
  } else {
    spdlog::info("{}: {}", name_, state);
  }
}

}  // namespace krait
