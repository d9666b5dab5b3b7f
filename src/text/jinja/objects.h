#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/print.h"
#include "text/jinja/value.h"

namespace krait::jinja {

struct Arguments {
  std::vector<Value> positional;
  Dict named;
};

// A call's arguments, matched to the names that a built-in function gives them.
class Parameters {
 public:
  Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names);

  const Value& required(size_t index) const;
  Value get(size_t index, Value fallback = None()) const;
  bool flag(size_t index) const { return get(index).truthy(); }

 private:
  std::vector<std::pair<std::string_view, const Value*>> values_;
};

// A filter, a test or a method: `subject` is the value left of the bar, the `is` or the dot.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);
using Builtins = std::unordered_map<std::string_view, Builtin>;

template <auto function>
Value without_arguments(const Value& subject, const Arguments& arguments) {
  const Parameters none(arguments, {});
  return function(subject);
}

template <auto function>
Value of_text(const Value& subject, const Arguments& arguments) {
  return function(without_arguments<to_text>(subject, arguments).text());
}

class Function final : public Object {
 public:
  using Body = std::function<Value(const Arguments&)>;

  Function(Body body, int held_depth) : Object("function", held_depth), body_(std::move(body)) {}
  Value operator()(const Arguments& arguments) const { return body_(arguments); }

 private:
  Body body_;
};

Value make_function(Function::Body body, int held_depth = 0);

// What namespace() returns: the one place where a loop can leave a result.
class Namespace final : public Object {
 public:
  explicit Namespace(Dict members) : Object("Namespace"), members_(std::move(members)) {}

  std::optional<Value> attribute(const Text& name) override;
  void set(const Text& name, Value value) { members_.set(name, std::move(value)); }
  void clear() { members_ = Dict(); }

 private:
  Dict members_;
};

// What filters such as `map` return. As in Python it is always true, has no length and can be read once.
class Generator final : public Object {
 public:
  explicit Generator(List items) : Object("generator", items.depth()), items_(std::move(items)) {}

  List take();
  // To be called by a reader that may not have used all that it took, if `source` might be a generator.
  static void stop_early(const Value& source);

 private:
  List items_;
  bool stopped_early_ = false;
};

Value make_generator(List items);

}  // namespace krait::jinja
