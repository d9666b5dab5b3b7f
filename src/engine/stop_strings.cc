#include "engine/stop_strings.h"

#include <algorithm>

namespace krait {

size_t StopStrings::Search::advance(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = borders[length - 1];
  return stop[length] == byte ? length + 1 : 0;
}

StopStrings::StopStrings(std::span<const std::string> stops, bool keep_stop_text)
    : keep_stop_text_(keep_stop_text) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Search& search = searches_.emplace_back(Search{.stop = stop, .borders = {0}});
    for (const char byte : search.stop.substr(1)) {
      search.borders.push_back(search.advance(search.borders.back(), byte));
    }
  }
}

std::string_view StopStrings::push(std::string_view piece, std::string& settled) {
  for (const char byte : piece) {
    held_ += byte;
    std::string_view found;
    for (Search& search : searches_) {
      search.matched = search.advance(search.matched, byte);
      if (search.matched == search.stop.size() && search.matched > found.size()) found = search.stop;
    }
    if (found.empty()) continue;
    if (!keep_stop_text_) held_.resize(held_.size() - found.size());
    finish(settled);
    return found;
  }
  size_t undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.matched);
  settled.append(held_, 0, held_.size() - undecided);
  held_.erase(0, held_.size() - undecided);
  return {};
}

void StopStrings::finish(std::string& settled) {
  settled += held_;
  held_.clear();
}

}  // namespace krait
