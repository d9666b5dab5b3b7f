#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace krait {

// Shows one download: a bar if stderr is a terminal, and otherwise a log line now and then.
class DownloadProgress {
 public:
  DownloadProgress(std::string name, uint64_t total, uint64_t done);
  ~DownloadProgress();
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  uint64_t total_;
  uint64_t done_at_start_;
  bool on_terminal_;
  bool has_drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;
};

}  // namespace krait
