#include "launch/flags/entry_point.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "launch/text.h"

namespace krait::launch {
namespace {

// Modules that take flags of their own, and hand the rest to SGLang. A name may be the start of several.
constexpr std::pair<std::string_view, std::string_view> kModules[] = {
    {"sglang.launch_server", ""},
    {"sglang_router.launch_server", "--router-"},
    {"dynamo.sglang",
     "--dyn- --custom-jinja-template --disagg-config --discovery-backend --embedding-worker --endpoint "
     "--event-plane --migration-limit --request-plane --store-kv --use-sglang-tokenizer"},
};

// The wrapper's own flags join the prefix.
void move_own_flags(std::string_view names, EntryPoint& entry) {
  std::vector<Word> rest;
  bool own = false;
  for (Word& word : entry.arguments) {
    const auto starts_word = [&](std::string_view name) { return word.text.starts_with(name); };
    if (word.text.starts_with("--")) own = std::ranges::any_of(split(names), starts_word);
    (own ? entry.prefix : rest).push_back(std::move(word));
  }
  entry.arguments = std::move(rest);
}

std::string_view module_named(std::string_view before, std::string_view word) {
  if (before == "-m") return word;
  if (word.starts_with("-m")) return word.substr(2);
  const bool is_python = before.contains("python") || before == "-u";
  return is_python && word.ends_with("sglang/launch_server.py") ? kModules[0].first : "";
}

}  // namespace

std::optional<EntryPoint> find_entry_point(std::span<const Word> words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view before = words[i - 1].text;
    const std::string_view word = words[i].text;
    const auto* module =
        std::ranges::find(kModules, module_named(before, word), [](const auto& row) { return row.first; });
    const bool is_module = module != std::end(kModules);
    const bool is_program = word == "serve" && lists("sglang krait", before.substr(before.rfind('/') + 1));
    if (!is_module && !is_program) continue;
    const auto end = words.begin() + static_cast<ptrdiff_t>(i) + 1;
    EntryPoint entry{{words.begin(), end}, {end, words.end()}, is_program};
    if (is_module) move_own_flags(module->second, entry);
    return entry;
  }
  return std::nullopt;
}

}  // namespace krait::launch
