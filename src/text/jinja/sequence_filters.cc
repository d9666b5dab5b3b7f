#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/comparisons.h"
#include "text/jinja/filters.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/tests.h"

namespace krait::jinja {
namespace {

// What a filter's `attribute` argument, such as "function.name", picks from each item.
class Path {
 public:
  explicit Path(const Value& attribute) {
    if (!attribute.is<Text>()) {
      if (!attribute.is<None>()) keys_.push_back(attribute);
      return;
    }
    for (const Value& key : split(attribute.text(), Text("."), -1, Side::kLeft)) {
      const std::string_view name = key.text().view();
      const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == name.npos;
      keys_.push_back(is_index ? *parse_integer(name, 10) : key);
    }
  }

  Value follow(Value item, const Value& fallback = None()) const {
    for (const Value& key : keys_) {
      item = get_item(item, key);
      if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
    }
    return item;
  }

  // What the item is ordered and compared by.
  Value key_of(const Value& item, bool case_sensitive) const {
    Value key = follow(item);
    return key.is<Text>() && !case_sensitive ? lower(key.text()) : key;
  }

 private:
  std::vector<Value> keys_;
};

template <class Transform>
List transformed(const List& items, Transform transform) {
  std::vector<Value> results;
  results.reserve(items.size());
  for (const Value& item : items) results.push_back(transform(item));
  return List(std::move(results));
}

List sorted(const List& items, const List& keys, bool descending) {
  std::vector<size_t> order(items.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    return std::is_lt(descending ? compare(keys[b], keys[a]) : compare(keys[a], keys[b]));
  });
  return transformed(List::range(0, 1, order.size()),
                     [&](const Value& i) { return items[order[i.index()]]; });
}

// The arguments behind the first `count`, for the filter or test that those name.
Arguments arguments_after(const Arguments& arguments, size_t count) {
  if (arguments.positional.size() < count) throw Error("the filter needs more arguments");
  return {{arguments.positional.begin() + static_cast<ptrdiff_t>(count), arguments.positional.end()},
          arguments.named};
}

Value length_filter(const Value& subject) { return Integer{length(subject)}; }

Value list_filter(const Value& subject) { return iterate(subject).as(List::Type::kList); }

Value items_filter(const Value& subject) {
  return make_generator(subject.is<Undefined>() ? List() : subject.dict().items());
}

Value first_filter(const Value& subject) {
  const List items = iterate(subject);
  Generator::stop_early(subject);
  return items.empty() ? Value() : items[0];
}

Value last_filter(const Value& subject) {
  if (subject.is<Generator>()) subject.reject("a sequence");
  return get_item(subject.is<Text>() ? subject : list_filter(subject), Integer{-1});
}

Value reverse_filter(const Value& subject) {
  if (subject.is<Text>()) return get_slice(subject, None(), None(), Integer{-1});
  const List items = iterate(subject).reversed().as(List::Type::kList);
  return subject.is<Generator>() ? items : make_generator(items);
}

Value join_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"d", "attribute"});
  const Path path(parameters.get(1));
  return join(transformed(iterate(subject), [&](const Value& item) { return path.follow(item); }),
              to_text(parameters.get(0, Text())));
}

Value map_filter(const Value& subject, const Arguments& arguments) {
  if (!subject.truthy()) return make_generator({});
  if (arguments.positional.empty()) {
    const Parameters parameters(arguments, {"attribute", "default"});
    const Path path(parameters.required(0));
    const Value fallback = parameters.get(1);
    return make_generator(
        transformed(iterate(subject), [&](const Value& item) { return path.follow(item, fallback); }));
  }
  const Arguments rest = arguments_after(arguments, 1);
  return make_generator(transformed(iterate(subject), [&](const Value& item) {
    return apply_filter(arguments.positional[0].text().view(), item, rest);
  }));
}

// select, reject, selectattr and rejectattr: [attribute,] [test, the test's arguments...]
template <bool wanted, bool by_attribute>
Value select_filter(const Value& subject, const Arguments& arguments) {
  if (!subject.truthy()) return make_generator({});
  const size_t test_at = by_attribute ? 1 : 0;
  const bool has_test = arguments.positional.size() > test_at;
  const Arguments rest = arguments_after(arguments, test_at + (has_test ? 1 : 0));
  const Path path(by_attribute ? arguments.positional[0] : None());
  std::vector<Value> kept;
  for (const Value& item : iterate(subject)) {
    const Value tested = path.follow(item);
    const bool passes =
        has_test ? apply_test(arguments.positional[test_at].text().view(), tested, rest) : tested.truthy();
    if (passes == wanted) kept.push_back(item);
  }
  return make_generator(List(std::move(kept)));
}

Value sort_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"reverse", "case_sensitive", "attribute"});
  const Value attribute = parameters.get(2);
  const List attributes = attribute.is<Text>() ? split(attribute.text(), Text(","), -1, Side::kLeft)
                                               : List(std::vector{attribute});
  const List items = iterate(subject);
  const List keys = transformed(items, [&](const Value& item) {
    return transformed(attributes,
                       [&](const Value& name) { return Path(name).key_of(item, parameters.flag(1)); });
  });
  return sorted(items, keys, parameters.flag(0));
}

Value dictsort_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"case_sensitive", "by", "reverse"});
  const Text by = parameters.get(1, Text("key")).text();
  if (by.view() != "key" && by.view() != "value") throw Error("dictsort sorts by 'key' or by 'value'");
  const Path path(Integer{by.view() == "key" ? 0 : 1});
  const List items = subject.dict().items();
  const List keys =
      transformed(items, [&](const Value& item) { return path.key_of(item, parameters.flag(0)); });
  return sorted(items, keys, parameters.flag(2));
}

Value unique_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"case_sensitive", "attribute"});
  const Path path(parameters.get(1));
  Dict first_by_key;
  for (const Value& item : iterate(subject)) {
    const Value key = path.key_of(item, parameters.flag(0));
    if (first_by_key.find(key) == nullptr) first_by_key.set(key, item);
  }
  return make_generator(first_by_key.values());
}

template <bool greatest>
Value extreme_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"case_sensitive", "attribute"});
  const Path path(parameters.get(1));
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : iterate(subject)) {
    Value key = path.key_of(item, parameters.flag(0));
    if (best_key && !std::is_lt(greatest ? compare(*best_key, key) : compare(key, *best_key))) continue;
    best = item;
    best_key = std::move(key);
  }
  return best;
}

Value sum_filter(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"attribute", "start"});
  const Path path(parameters.get(0));
  Value sum = parameters.get(1, Integer{0});
  if (sum.is<Text>()) sum.reject("a number or a list to start from");
  for (const Value& item : iterate(subject)) sum = add(sum, path.follow(item));
  // Python's result depends on its version: the later ones compensate for rounding.
  if (sum.is<double>()) unsupported("the sum of floats");
  return sum;
}

}  // namespace

Builtins sequence_filters() {
  return {
      {"count", without_arguments<length_filter>},
      {"dictsort", dictsort_filter},
      {"first", without_arguments<first_filter>},
      {"items", without_arguments<items_filter>},
      {"join", join_filter},
      {"last", without_arguments<last_filter>},
      {"length", without_arguments<length_filter>},
      {"list", without_arguments<list_filter>},
      {"map", map_filter},
      {"max", extreme_filter<true>},
      {"min", extreme_filter<false>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"reverse", without_arguments<reverse_filter>},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"unique", unique_filter},
  };
}

}  // namespace krait::jinja
