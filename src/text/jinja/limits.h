#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace krait::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{128} << 20;  // any string, and so the output
inline constexpr int kMaxNesting = 256;                     // of the source, and of lists and dicts
inline constexpr int kMaxRecursion = 2048;                  // open statements and expressions, through macros
inline constexpr int64_t kMaxRange = 100'000;               // as in Jinja's sandbox

// A step is one expression, one statement, one item visited or kBytesPerStep bytes made or scanned.
inline constexpr int64_t kMaxSteps = 100'000'000;
inline constexpr size_t kBytesPerStep = 16;

// While it lives, it bounds the steps that this thread spends.
class Budget {
 public:
  explicit Budget(int64_t steps);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(size_t steps);
  static void spend_bytes(size_t bytes) { spend(1 + bytes / kBytesPerStep); }

 private:
  int64_t limit_;
  int64_t spent_ = 0;
};

void check_depth(int depth, int limit, std::string_view what);

// One level of a recursion that `depth` counts.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit, std::string_view what) : depth_(depth) {
    check_depth(++depth_, limit, what);
  }
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int& depth_;
};

// Refuses something that Jinja has and this implementation lacks.
[[noreturn]] void unsupported(std::string_view what);

}  // namespace krait::jinja
