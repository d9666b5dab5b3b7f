#pragma once

#include <string>
#include <vector>

#include "launch/flags/command.h"
#include "launch/serve_options.h"

namespace krait::launch {

// A flag or value that Krait cannot honour.
struct Refusal {
  Finding finding;
  std::string instead;  // the value that works; if empty, the flag has to go
};

// What Krait makes of a command. `krait serve` and `krait check` both go by it.
struct Review {
  ServeOptions options;
  std::vector<Refusal> refusals;
  std::vector<Finding> notices;
};

// `command` has no parse error.
Review review_for_krait(const Command& command);

}  // namespace krait::launch
