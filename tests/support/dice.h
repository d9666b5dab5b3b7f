#pragma once

#include <random>

namespace krait {

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}
  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }

 private:
  std::mt19937 random_;
};

}  // namespace krait
