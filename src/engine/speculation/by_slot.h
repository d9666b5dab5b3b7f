#pragma once

#include <deque>

#include "engine/sequence.h"

namespace krait {

// A value for each running sequence, made when its slot is first used. References stay good.
template <class T>
class BySlot {
 public:
  T& operator[](const Sequence& sequence) {
    if (sequence.slot >= std::ssize(values_)) values_.resize(sequence.slot + 1);
    return values_[sequence.slot];
  }

 private:
  std::deque<T> values_;
};

}  // namespace krait
