#include "text/jinja/loop.h"

#include "base/error.h"
#include "text/jinja/objects.h"

namespace krait::jinja {

Loop::Loop(const List& items, Condition condition)
    : Object("loop", items.depth()), items_(items), condition_(std::move(condition)) {}

bool Loop::has(size_t index) {
  if (!condition_) return index < items_.size();
  while (accepted_.size() <= index && examined_ < items_.size()) {
    const size_t position = examined_++;
    if (condition_(items_[position])) accepted_.push_back(position);
  }
  return index < accepted_.size();
}

Value Loop::at(size_t index) {
  if (!has(index)) return {};
  return items_[condition_ ? accepted_[index] : index];
}

std::optional<Value> Loop::next() {
  if (!has(started_)) return std::nullopt;
  return at(started_++);
}

size_t Loop::length() {
  has(items_.size());
  return condition_ ? accepted_.size() : items_.size();
}

void Loop::finish() {
  if (condition_) condition_ = [](const Value&) -> bool { unsupported("looking ahead in a finished loop"); };
}

std::optional<Value> Loop::attribute(const Text& name) {
  const std::string_view key = name.view();
  const size_t index = started_ - 1;
  if (key == "index0") return Integer{index};
  if (key == "index") return Integer{started_};
  if (key == "first") return index == 0;
  if (key == "last") return !has(started_);
  if (key == "previtem") return index == 0 ? Value() : at(index - 1);
  if (key == "nextitem") return at(started_);
  if (key == "length") return Integer{length()};
  if (key == "revindex") return Integer{length() - index};
  if (key == "revindex0") return Integer{length() - started_};
  if (key == "depth") return Integer{1};
  if (key == "depth0") return Integer{0};
  if (key == "changed") unsupported("loop.changed");
  if (key != "cycle") return std::nullopt;
  return make_function([index](const Arguments& arguments) {
    if (arguments.positional.empty()) throw Error("no items for cycling given");
    return arguments.positional[index % arguments.positional.size()];
  });
}

}  // namespace krait::jinja
