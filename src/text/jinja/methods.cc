#include "text/jinja/methods.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "text/jinja/comparisons.h"
#include "text/jinja/objects.h"
#include "text/jinja/string_methods.h"

namespace krait::jinja {
namespace {

using Names = std::unordered_set<std::string_view>;

// All the public attributes of a Python type. A template can tell even those that it never calls from a
// missing one: `schema.items` is always defined, and `schema.pop` never.
struct Attributes {
  Builtins methods;
  Names unsupported;
  Names mutating;  // which the sandbox hides
};

Value dict_get(const Value& subject, const Arguments& arguments) {
  const Parameters parameters(arguments, {"key", "default"});
  const Value* value = subject.dict().find(parameters.required(0));
  return value ? *value : parameters.get(1);
}

Value list_count(const Value& subject, const Arguments& arguments) {
  const Value wanted = Parameters(arguments, {"value"}).required(0);
  Integer count = 0;
  for (const Value& item : *subject.get_if<List>()) count += equal(item, wanted) ? 1 : 0;
  return count;
}

Value list_index(const Value& subject, const Arguments& arguments) {
  const Value wanted = Parameters(arguments, {"value"}).required(0);
  const List& list = *subject.get_if<List>();
  for (size_t i = 0; i < list.size(); ++i) {
    if (equal(list[i], wanted)) return Integer{i};
  }
  throw Error("the value is not in the list");
}

constexpr Builtin kCopy = without_arguments<[](const Value& subject) { return subject; }>;

const Attributes kDict{
    {{"get", dict_get},
     {"keys", without_arguments<[](const Value& subject) { return subject.dict().keys(); }>},
     {"values", without_arguments<[](const Value& subject) { return subject.dict().values(); }>},
     {"items", without_arguments<[](const Value& subject) { return subject.dict().items(); }>},
     {"copy", kCopy}},
    {"fromkeys"},
    {"clear", "pop", "popitem", "setdefault", "update"}};

const Attributes kList{{{"count", list_count}, {"index", list_index}, {"copy", kCopy}},
                       {},
                       {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}};

const Attributes kTuple{{{"count", list_count}, {"index", list_index}}};

const Attributes kString{
    string_methods(),
    {"casefold", "center", "encode", "expandtabs", "format_map", "isascii", "isdecimal", "isidentifier",
     "isnumeric", "isprintable", "istitle", "ljust", "maketrans", "rjust", "swapcase", "translate", "zfill"}};

// Numbers, ranges and the views of dicts.
const Names kRareAttributes{
    "as_integer_ratio", "bit_count", "bit_length", "conjugate",  "denominator", "from_bytes",
    "fromhex",          "hex",       "imag",       "is_integer", "isdisjoint",  "mapping",
    "numerator",        "real",      "start",      "step",       "stop",        "to_bytes"};

const Attributes* attributes_of(const Value& subject) {
  if (subject.is<Dict>()) return &kDict;
  if (subject.is<Text>()) return &kString;
  const auto* list = subject.get_if<List>();
  if (list == nullptr || list->is_dict_view()) return nullptr;
  return list->type() == List::Type::kList ? &kList : &kTuple;
}

[[noreturn]] void refuse(std::string_view type_name, const Text& name) {
  unsupported(fmt::format("{}.{}", type_name, name.view()));
}

}  // namespace

std::optional<Value> find_method(const Value& subject, const Text& name) {
  const std::string_view type_name = subject.type_name();
  const auto* list = subject.get_if<List>();
  if ((subject.number() || (list && list->type() >= List::Type::kRange)) &&
      kRareAttributes.contains(name.view())) {
    refuse(type_name, name);
  }
  const Attributes* attributes = attributes_of(subject);
  if (attributes == nullptr) return std::nullopt;
  if (const auto found = attributes->methods.find(name.view()); found != attributes->methods.end()) {
    return make_function(
        [subject, method = found->second](const Arguments& arguments) { return method(subject, arguments); },
        subject.depth());
  }
  if (attributes->unsupported.contains(name.view())) {
    return make_function([type_name, name](const Arguments&) -> Value { refuse(type_name, name); });
  }
  if (attributes->mutating.contains(name.view()))
    return Undefined{name, list ? "read-only list" : "read-only dict"};
  return std::nullopt;
}

}  // namespace krait::jinja
