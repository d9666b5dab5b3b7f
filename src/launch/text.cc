#include "launch/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace krait::launch {
namespace {

constexpr size_t kLineColumns = 100;
constexpr size_t kMaxPrintedBytes = 400;

// Swapping two neighbours counts as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string map_letters(std::string_view text, int (*convert)(int)) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(convert(static_cast<unsigned char>(letter)));
  return result;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

bool lists(std::string_view list, std::string_view word) {
  const std::vector<std::string_view> words = split(list);
  return std::ranges::contains(words, word);
}

std::string join(std::span<const std::string_view> items, std::string_view last) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 == items.size() ? fmt::format(" {} ", last) : ", ";
    text += items[i];
  }
  return text;
}

std::string join(std::span<const std::string> items, std::string_view last) {
  return join(std::vector<std::string_view>(items.begin(), items.end()), last);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string lower_case(std::string_view text) { return map_letters(text, std::tolower); }
std::string upper_case(std::string_view text) { return map_letters(text, std::toupper); }

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text.substr(0, kMaxPrintedBytes)) {
    result += std::iscntrl(byte) ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  result = replace_all(result, kNoBreakSpace, "<no-break space>");
  return text.size() > kMaxPrintedBytes ? result + "..." : result;
}

std::string wrap(std::string_view text, size_t indent, size_t hanging) {
  std::string lines;
  std::string line(indent, ' ');
  bool is_empty = true;
  for (const std::string_view word : split(text)) {
    if (!is_empty && line.size() + 1 + word.size() > kLineColumns) {
      lines += line + "\n";
      line.assign(std::max(indent, hanging), ' ');
      is_empty = true;
    }
    line.append(is_empty ? "" : " ").append(word);
    is_empty = false;
  }
  return lines + line + "\n";
}

std::string_view closest(std::string_view word, std::span<const std::string_view> candidates,
                         size_t max_edits) {
  std::string_view best;
  size_t bound = max_edits + 1;
  for (const std::string_view candidate : candidates) {
    const auto [shorter, longer] = std::minmax({word.size(), candidate.size()});
    if (longer - shorter >= bound) continue;
    if (const size_t edits = edit_distance(word, candidate); edits < bound) {
      best = candidate;
      bound = edits;
    }
  }
  return best;
}

}  // namespace krait::launch
