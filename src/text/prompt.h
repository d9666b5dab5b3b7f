#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace krait {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

// A rendered conversation.
struct Prompt {
  std::string text;
  // The parts that came from the request and not from the template, in order and disjoint. A special
  // token typed in one of them stays text.
  std::vector<ByteRange> quoted;
};

}  // namespace krait
