#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace krait::jinja {

// The variables of the template, of one pass of a loop, of a macro call or of a block other than `if`.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(std::shared_ptr<Scope> parent) : parent_(std::move(parent)) {}

  std::shared_ptr<Scope> make_child() { return std::make_shared<Scope>(shared_from_this()); }
  // Looks in the enclosing scopes too.
  const Value* find(std::string_view name) const;
  // `name` must outlive the scope.
  void set(std::string_view name, Value value);
  void clear() { variables_.clear(); }

 private:
  std::shared_ptr<Scope> parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

}  // namespace krait::jinja
