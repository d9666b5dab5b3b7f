#pragma once

#include <functional>
#include <vector>

#include "text/jinja/value.h"

namespace krait::jinja {

// The `loop` variable. As in Jinja, the condition of `for ... if` sees an item only once the loop or an
// attribute such as `last` needs it, so the body can change what the condition reads.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  // An empty condition accepts everything.
  Loop(const List& items, Condition condition);

  std::optional<Value> next();
  size_t length();
  std::optional<Value> attribute(const Text& name) override;

  // Drops the condition, which refers to the loop's scope.
  void finish();

 private:
  bool has(size_t index);
  Value at(size_t index);

  List items_;
  Condition condition_;
  std::vector<size_t> accepted_;  // positions in items_, if there is a condition
  size_t examined_ = 0;
  size_t started_ = 0;  // iterations so far
};

}  // namespace krait::jinja
