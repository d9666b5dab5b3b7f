#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/number_pool.h"

namespace krait {

// Counts who holds each page. A page that only the tree holds can be had back by evicting, so nothing is
// locked.
class PagePool {
 public:
  enum Holder : uint8_t { kSequence, kTree };

  explicit PagePool(int size) : size_(size), numbers_(size) {}

  int used() const { return numbers_.used(); }
  int free() const { return numbers_.available(); }
  int held_by_sequences() const { return held_by_sequences_; }
  int ever_used() const { return static_cast<int>(holds_.size()); }  // the lowest numbers
  int obtainable() const { return size_ - held_by_sequences_; }

  bool is_held_by_sequence(int32_t page) const { return holds_[page][kSequence] > 0; }

  // One must be free.
  int32_t take(Holder holder) {
    const int32_t page = numbers_.take();
    if (page == std::ssize(holds_)) holds_.emplace_back();
    hold({&page, 1}, holder);
    return page;
  }

  void hold(std::span<const int32_t> pages, Holder holder) {
    for (const int32_t page : pages) {
      if (++holds_[page][holder] == 1 && holder == kSequence) ++held_by_sequences_;
    }
  }

  void drop(std::span<const int32_t> pages, Holder holder) {
    for (const int32_t page : pages) {
      if (--holds_[page][holder] == 0 && holder == kSequence) --held_by_sequences_;
      if (holds_[page] == std::array{0, 0}) numbers_.give_back(page);
    }
  }

 private:
  int size_;
  NumberPool numbers_;
  std::vector<std::array<int, 2>> holds_;  // [page][holder]
  int held_by_sequences_ = 0;
};

}  // namespace krait
