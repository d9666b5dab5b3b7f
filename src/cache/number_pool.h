#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

namespace krait {

// Lends the numbers below `size`, the lowest free one first, so that memory which is committed on first
// use grows only with the most that was ever lent.
class NumberPool {
 public:
  explicit NumberPool(int size) : size_(size) {}

  int used() const { return never_lent_ - static_cast<int>(returned_.size()); }
  int available() const { return size_ - used(); }

  // One must be available.
  int32_t take() {
    if (returned_.empty()) return never_lent_++;
    const int32_t number = returned_.top();
    returned_.pop();
    return number;
  }

  void give_back(int32_t number) { returned_.push(number); }

 private:
  int size_;
  int32_t never_lent_ = 0;  // this number and all above it
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> returned_;
};

}  // namespace krait
