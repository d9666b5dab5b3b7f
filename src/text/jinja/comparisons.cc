#include "text/jinja/comparisons.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/objects.h"
#include "text/jinja/strings.h"

namespace krait::jinja {
namespace {

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  const auto left_whole = left.integer();
  const auto right_whole = right.integer();
  if (left_whole && right_whole) return *left_whole <=> *right_whole;
  const auto exactly = [](const Value& value) {
    return value.is<double>() ? *value.number() : static_cast<long double>(*value.integer());
  };
  return exactly(left) <=> exactly(right);
}

size_t count_equal_items(const List& left, const List& right) {
  if (left.is_dict_view()) unsupported("comparing the views of dicts");
  size_t count = 0;
  while (count < std::min(left.size(), right.size()) && equal(left[count], right[count])) ++count;
  return count;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  Budget::spend(left.entries().size());
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

bool is_in(const Value& item, const Value& container) {
  if (const auto* text = container.get_if<Text>()) return find(*text, item.text(), 0).has_value();
  if (const auto* dict = container.get_if<Dict>()) return dict->find(item) != nullptr;
  for (const Value& candidate : iterate(container)) {
    if (!equal(candidate, item)) continue;
    Generator::stop_early(container);
    return true;
  }
  return false;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (const auto* text = left.get_if<Text>()) {
    const auto* other = right.get_if<Text>();
    if (other == nullptr || text->size() != other->size()) return false;
    if (text->size() > kBytesPerStep) Budget::spend_bytes(text->size());
    return text->view() == other->view();
  }
  if (left.number()) return right.number() && std::is_eq(compare_numbers(left, right));
  if (const auto* list = left.get_if<List>()) {
    const auto* other = right.get_if<List>();
    return other != nullptr && list->type() == other->type() && list->size() == other->size() &&
           count_equal_items(*list, *other) == list->size();
  }
  if (const auto* dict = left.get_if<Dict>()) {
    const auto* other = right.get_if<Dict>();
    return dict == other || (other != nullptr && equal_dicts(*dict, *other));
  }
  if (left.is<None>()) return right.is<None>();
  if (left.is<Undefined>()) return right.is<Undefined>();
  if (left.is<Function>() && right.is<Function>()) unsupported("comparing functions");
  return left.get_if<Object>() == right.get_if<Object>();
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.number() && right.number()) return compare_numbers(left, right);
  if (left.is<Text>() && right.is<Text>()) {
    Budget::spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();
  }
  const auto* first = left.get_if<List>();
  const auto* second = right.get_if<List>();
  if (first != nullptr && second != nullptr && first->type() != List::Type::kRange &&
      (first->type() == second->type() || first->is_dict_view())) {
    const size_t same = count_equal_items(*first, *second);
    if (same == std::min(first->size(), second->size())) return first->size() <=> second->size();
    return compare((*first)[same], (*second)[same]);
  }
  left.require_defined();
  right.require_defined();
  throw Error("cannot order '{}' and '{}'", left.type_name(), right.type_name());
}

Comparison find_comparison(std::string_view symbol) {
  if (symbol == "==") return equal;
  if (symbol == "!=") return [](const Value& a, const Value& b) { return !equal(a, b); };
  if (symbol == "<") return [](const Value& a, const Value& b) { return std::is_lt(compare(a, b)); };
  if (symbol == "<=") return [](const Value& a, const Value& b) { return std::is_lteq(compare(a, b)); };
  if (symbol == ">") return [](const Value& a, const Value& b) { return std::is_gt(compare(a, b)); };
  if (symbol == ">=") return [](const Value& a, const Value& b) { return std::is_gteq(compare(a, b)); };
  if (symbol == "in") return is_in;
  if (symbol == "not in") return [](const Value& a, const Value& b) { return !is_in(a, b); };
  return nullptr;
}

}  // namespace krait::jinja
