#include "text/jinja/scope.h"

namespace krait::jinja {
namespace {

constexpr size_t kNamesPerStep = 32;

}  // namespace

const Value* Scope::find(std::string_view name) const {
  if (variables_.size() >= kNamesPerStep) Budget::spend(variables_.size() / kNamesPerStep);
  for (const auto& [known, value] : variables_) {
    if (known == name) return &value;
  }
  return parent_ ? parent_->find(name) : nullptr;
}

void Scope::set(std::string_view name, Value value) {
  Budget::spend(1 + variables_.size() / kNamesPerStep);
  for (auto& [known, old] : variables_) {
    if (known != name) continue;
    old = std::move(value);
    return;
  }
  variables_.emplace_back(name, std::move(value));
}

}  // namespace krait::jinja
