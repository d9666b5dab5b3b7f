#include <algorithm>

#include "base/error.h"
#include "text/jinja/comparisons.h"
#include "text/jinja/value.h"

namespace krait::jinja {
namespace {

constexpr size_t kMaxUnindexedEntries = 8;

size_t hash(const Value& key) {
  if (const auto* text = key.get_if<Text>()) {
    Budget::spend_bytes(text->size());
    return std::hash<std::string_view>()(text->view());
  }
  if (const auto number = key.number()) return std::hash<double>()(*number);
  size_t combined = 0;
  if (const auto* list = key.get_if<List>()) {
    for (const Value& item : *list) combined = combined * 31 + hash(item);
  }
  return combined;
}

template <class Pick>
List view_of(const Dict& dict, List::Type type, Pick pick) {
  std::vector<Value> items;
  items.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) items.push_back(pick(key, value));
  return List(std::move(items), type);
}

}  // namespace

std::optional<size_t> Dict::position_of(const Value& key) const {
  if (!key.is<Text>() && !key.hashable()) throw Error("unhashable type: '{}'", key.type_name());
  if (positions_.empty()) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (equal(entries_[i].first, key)) return i;
    }
    return std::nullopt;
  }
  for (auto [candidate, end] = positions_.equal_range(hash(key)); candidate != end; ++candidate) {
    Budget::spend(1);
    if (equal(entries_[candidate->second].first, key)) return candidate->second;
  }
  return std::nullopt;
}

const Value* Dict::find(const Value& key) const {
  const auto position = position_of(key);
  return position ? &entries_[*position].second : nullptr;
}

void Dict::set(Value key, Value value) {
  depth_ = std::max({depth_, key.depth() + 1, value.depth() + 1});
  check_depth(depth_, kMaxNesting, "a value");
  if (const auto position = position_of(key)) {
    entries_[*position].second = std::move(value);
    return;
  }
  Budget::spend_bytes(sizeof(Entry));
  entries_.emplace_back(std::move(key), std::move(value));
  if (entries_.size() <= kMaxUnindexedEntries) return;
  for (size_t i = positions_.size(); i < entries_.size(); ++i) positions_.emplace(hash(entries_[i].first), i);
}

List Dict::keys() const {
  return view_of(*this, List::Type::kDictKeys, [](const Value& key, const Value&) { return key; });
}

List Dict::values() const {
  return view_of(*this, List::Type::kDictValues, [](const Value&, const Value& value) { return value; });
}

List Dict::items() const {
  return view_of(*this, List::Type::kDictItems,
                 [](const Value& key, const Value& value) { return List({key, value}, List::Type::kTuple); });
}

}  // namespace krait::jinja
