#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/syntax.h"

namespace krait::jinja {

// A Jinja template in the environment that transformers sets up. Any number of threads may render it.
// Every Error starts with `name` and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  Text render(const Dict& variables, int64_t max_steps = kMaxSteps) const;

 private:
  std::string name_;
  Block root_;
};

}  // namespace krait::jinja
