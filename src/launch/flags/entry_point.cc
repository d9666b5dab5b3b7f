#include "launch/flags/entry_point.h"

#include <string_view>

#include "launch/text.h"

namespace krait::launch {
namespace {

// Dynamo's wrapper takes flags of its own, and hands the rest to SGLang. Its own join the prefix.
void move_dynamo_flags(EntryPoint& entry) {
  std::vector<Word> rest;
  bool own = false;
  for (Word& word : entry.arguments) {
    if (word.text.starts_with("--")) own = word.text.starts_with("--dyn-");
    (own ? entry.prefix : rest).push_back(std::move(word));
  }
  entry.arguments = std::move(rest);
}

}  // namespace

std::optional<EntryPoint> find_entry_point(std::span<const Word> words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view before = words[i - 1].text;
    const std::string_view word = words[i].text;
    const bool is_module = before == "-m" && lists("sglang.launch_server dynamo.sglang", word);
    const bool is_program = word == "serve" && lists("sglang krait", before.substr(before.rfind('/') + 1));
    if (!is_module && !is_program) continue;
    const auto end = words.begin() + static_cast<ptrdiff_t>(i) + 1;
    EntryPoint entry{{words.begin(), end}, {end, words.end()}, is_program};
    if (word == "dynamo.sglang") move_dynamo_flags(entry);
    return entry;
  }
  return std::nullopt;
}

}  // namespace krait::launch
