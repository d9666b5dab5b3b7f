#pragma once

#include <string>
#include <vector>

namespace krait::launch {

// Something that a check has to say about a command.
struct Finding {
  std::string id;
  std::string message;
  std::vector<std::string> flags;  // the flags involved, with dashes
};

}  // namespace krait::launch
