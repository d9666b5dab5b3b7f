#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "text/jinja/objects.h"

namespace krait::jinja {

// The functions that every template can call, for one rendering.
class Globals {
 public:
  Globals() = default;
  ~Globals();
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;

  std::optional<Value> find(std::string_view name);

 private:
  // Namespaces can hold each other in rings or in chains of any length, so they are emptied from here.
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace krait::jinja
