#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "launch/flags/word.h"

namespace krait::launch {

// Where a command starts a server: `python -m sglang.launch_server`, `sglang serve` and the like.
struct EntryPoint {
  std::vector<Word> prefix;  // all words up to the server's arguments
  std::vector<Word> arguments;
  bool leading_model = false;  // the first argument may be a bare model name
};

std::optional<EntryPoint> find_entry_point(std::span<const Word> words);

}  // namespace krait::launch
