#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace krait {

// Finds the first stop string to be completed in a text that arrives in pieces, wherever they are cut.
class StopStrings {
 public:
  // Empty stops never match. `stops` must outlive this.
  StopStrings(std::span<const std::string> stops, bool keep_stop_text);

  // Appends to `settled` the text that can no longer be part of a stop. Returns the stop that ends the
  // text, or nothing.
  std::string_view push(std::string_view piece, std::string& settled);

  // Appends what was held back, when the text ends without a stop.
  void finish(std::string& settled);

 private:
  // A Knuth-Morris-Pratt search, whose cost for each byte does not grow with the stop's length.
  struct Search {
    std::string_view stop;
    std::vector<size_t> borders;  // [i]: the longest proper prefix of stop[0, i] that also ends it
    size_t matched = 0;

    size_t advance(size_t length, char byte) const;
  };

  std::vector<Search> searches_;
  bool keep_stop_text_;
  std::string held_;
};

}  // namespace krait
