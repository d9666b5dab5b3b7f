#include "text/jinja/objects.h"

#include <algorithm>

#include "base/error.h"

namespace krait::jinja {

Parameters::Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names) {
  const size_t count = arguments.positional.size();
  if (count > names.size()) throw Error("expected at most {} arguments, got {}", names.size(), count);
  values_.reserve(names.size());
  for (const std::string_view name : names) {
    values_.emplace_back(name, values_.size() < count ? &arguments.positional[values_.size()] : nullptr);
  }
  for (const auto& [key, value] : arguments.named.entries()) {
    const std::string_view name = key.text().view();
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size() || index < count) throw Error("unexpected argument '{}'", name);
    values_[index].second = &value;
  }
}

const Value& Parameters::required(size_t index) const {
  const auto& [name, value] = values_[index];
  if (value == nullptr) throw Error("missing argument '{}'", name);
  return *value;
}

Value Parameters::get(size_t index, Value fallback) const {
  if (const Value* value = values_[index].second) return *value;
  return fallback;
}

Value make_function(Function::Body body, int held_depth) {
  return {std::make_shared<Function>(std::move(body), held_depth)};
}

std::optional<Value> Namespace::attribute(const Text& name) {
  const Value* member = members_.find(name);
  if (member == nullptr || name.view().starts_with('_')) return std::nullopt;  // the sandbox hides those
  return *member;
}

List Generator::take() {
  if (stopped_early_) unsupported("going on with a generator that was read in part");
  return std::exchange(items_, List());
}

void Generator::stop_early(const Value& source) {
  if (auto* generator = source.get_if<Generator>()) generator->stopped_early_ = true;
}

Value make_generator(List items) { return {std::make_shared<Generator>(std::move(items))}; }

}  // namespace krait::jinja
