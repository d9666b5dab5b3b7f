#include <algorithm>

#include "text/jinja/value.h"

namespace krait::jinja {

struct List::Buffer {
  std::vector<Value> items;
  int depth = 1;
};

Value List::Iterator::operator*() const { return (*list_)[index_]; }

List::List(std::vector<Value> items, Type type)
    : buffer_(std::make_shared<Buffer>()), size_(items.size()), type_(type) {
  Budget::spend_bytes((items.size() + 1) * sizeof(Value));
  for (const Value& item : items) buffer_->depth = std::max(buffer_->depth, item.depth() + 1);
  check_depth(buffer_->depth, kMaxNesting, "a value");
  buffer_->items = std::move(items);
}

List List::range(int64_t first, int64_t step, size_t size) {
  return List().slice(first, step, size).as(Type::kRange);
}

int List::depth() const { return buffer_ ? buffer_->depth : 1; }

Value List::operator[](size_t index) const {
  Budget::spend(1);
  const Integer position = first_ + Integer{step_} * index;
  return buffer_ ? buffer_->items[static_cast<size_t>(position)] : Value(position);
}

List List::as(Type type) const {
  List copy = *this;
  copy.type_ = type;
  return copy;
}

List List::slice(int64_t first, int64_t step, size_t size) const {
  List part = *this;
  if (size > 0) part.first_ += step_ * first;
  if (size > 1) part.step_ *= step;
  part.size_ = size;
  return part;
}

List List::followed_by(const List& more) const {
  // Items as deep as the buffer might hold the buffer itself, which would then never be freed.
  const bool in_place = buffer_ && step_ == 1 && std::cmp_equal(first_ + size_, buffer_->items.size()) &&
                        more.depth() <= depth();
  std::vector<Value> items = in_place ? std::vector<Value>() : to_vector();
  Budget::spend_bytes(more.size() * sizeof(Value));
  for (Value item : more) (in_place ? buffer_->items : items).push_back(std::move(item));
  return in_place ? slice(0, 1, size() + more.size()) : List(std::move(items), type_);
}

std::vector<Value> List::to_vector() const {
  std::vector<Value> items;
  items.reserve(size_);
  for (Value item : *this) items.push_back(std::move(item));
  return items;
}

}  // namespace krait::jinja
