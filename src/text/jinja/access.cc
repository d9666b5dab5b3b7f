#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/loop.h"
#include "text/jinja/methods.h"
#include "text/jinja/objects.h"
#include "text/jinja/print.h"

namespace krait::jinja {
namespace {

std::optional<Value> find_attribute(const Value& subject, const Text& name) {
  if (auto* object = subject.get_if<Object>()) return object->attribute(name);
  return find_method(subject, name);
}

std::optional<Value> character_of(const Text& text, int64_t index) {
  const size_t begin = text.offset_of(index);
  const bool before_first = index < -1 && text.offset_of(index + 1) == 0;
  if (begin == text.size() || before_first) return std::nullopt;
  return text.substr(begin, character_at(text.view(), begin).end);
}

std::optional<Value> find_item(const Value& subject, const Value& key) {
  if (const auto* dict = subject.get_if<Dict>()) {
    const Value* value = key.hashable() ? dict->find(key) : nullptr;
    return value ? std::optional(*value) : std::nullopt;
  }
  if (!key.integer()) return std::nullopt;
  const int64_t index = key.index();
  if (const auto* text = subject.get_if<Text>()) return character_of(*text, index);
  const auto* list = subject.get_if<List>();
  if (list == nullptr || list->is_dict_view()) return std::nullopt;
  const auto size = static_cast<int64_t>(list->size());
  if (index < -size || index >= size) return std::nullopt;
  return (*list)[index < 0 ? index + size : index];
}

Value missing(const Value& subject, const Value& key) {
  subject.require_defined();
  return Undefined{key.is<Text>() || key.integer() ? to_text(key) : Text(key.type_name()),
                   subject.type_name()};
}

List slice_of(const List& list, const Value& start, const Value& stop, int64_t step) {
  const auto size = static_cast<int64_t>(list.size());
  const int64_t lowest = step < 0 ? -1 : 0;
  const int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is<None>()) return fallback;
    return std::clamp(bound.index() + (bound.index() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = resolve(start, step < 0 ? highest : lowest);
  return list.slice(first, step, count_steps(first, resolve(stop, step < 0 ? lowest : highest), step));
}

List characters_of(const Text& text) {
  Budget::spend_bytes(text.size() * sizeof(Value));  // before the memory is taken
  std::vector<Value> characters;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = character_at(text.view(), begin).end;
    characters.emplace_back(text.substr(begin, end).as_markup(false));
  }
  return List(std::move(characters));
}

}  // namespace

Value get_attribute(const Value& subject, const Value& name) {
  if (auto attribute = find_attribute(subject, name.text())) return *std::move(attribute);
  if (auto item = find_item(subject, name)) return *std::move(item);
  return missing(subject, name);
}

Value get_item(const Value& subject, const Value& key) {
  if (auto item = find_item(subject, key)) return *std::move(item);
  if (auto attribute = key.is<Text>() ? find_attribute(subject, key.text()) : std::nullopt) {
    return *std::move(attribute);
  }
  return missing(subject, key);
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is<None>() ? 1 : step.index();
  if (const auto* list = subject.get_if<List>(); list != nullptr && !list->is_dict_view()) {
    return slice_of(*list, start, stop, stride);
  }
  if (!subject.is<Text>()) subject.reject("a list or a string to slice");
  const Text& text = subject.text();
  if (stride == 1) {
    const size_t begin = start.is<None>() ? 0 : text.offset_of(start.index());
    return text.substr(begin, std::max(begin, stop.is<None>() ? text.size() : text.offset_of(stop.index())));
  }
  Text result;
  for (const Value& character : slice_of(characters_of(text), start, stop, stride)) {
    result.append(character.text());
  }
  return result.as_markup(text.is_markup());
}

int64_t count_steps(int64_t first, int64_t stop, int64_t step) {
  if (step == 0) throw Error("a step cannot be zero");
  const int64_t distance = step > 0 ? stop - first : first - stop;
  return distance <= 0 ? 0 : 1 + (distance - 1) / std::abs(step);
}

size_t length(const Value& subject) {
  if (const auto* text = subject.get_if<Text>()) return text->length();
  if (const auto* list = subject.get_if<List>()) return list->size();
  if (const auto* dict = subject.get_if<Dict>()) return dict->entries().size();
  if (auto* loop = subject.get_if<Loop>()) return loop->length();
  if (subject.is<Undefined>()) return 0;
  throw Error("'{}' has no length", subject.type_name());
}

List iterate(const Value& subject) {
  if (const auto* list = subject.get_if<List>()) return *list;
  if (const auto* dict = subject.get_if<Dict>()) return dict->keys();
  if (const auto* text = subject.get_if<Text>()) return characters_of(*text);
  if (auto* generator = subject.get_if<Generator>()) return generator->take();
  if (subject.is<Undefined>()) return {};
  if (subject.is<Loop>()) unsupported("iterating over 'loop'");
  throw Error("'{}' is not iterable", subject.type_name());
}

}  // namespace krait::jinja
