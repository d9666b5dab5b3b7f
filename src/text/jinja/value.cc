#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace krait::jinja {

void Undefined::fail() const {
  if (!owner.empty()) throw Error("'{} object' has no attribute '{}'", owner, name.view());
  if (name.empty()) throw Error("a value is undefined");
  throw Error("'{}' is undefined", name.view());
}

Value::Value() = default;
Value::Value(Undefined undefined) : data_(std::move(undefined)) {}
Value::Value(None none) : data_(none) {}
Value::Value(Integer integer) : data_(std::in_place_type<Integer>, integer) {}
Value::Value(Text text) : data_(std::move(text)) {}
Value::Value(List list) : data_(std::move(list)) {}
Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

std::optional<Integer> Value::integer() const {
  if (const auto* flag = get_if<bool>()) return *flag;
  if (const auto* whole = get_if<Integer>()) return *whole;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto* real = get_if<double>()) return *real;
  if (const auto whole = integer()) return static_cast<double>(*whole);
  return std::nullopt;
}

bool Value::truthy() const {
  if (const auto* flag = get_if<bool>()) return *flag;
  if (const auto* string = get_if<Text>()) return !string->empty();
  if (const auto* list = get_if<List>()) return !list->empty();
  if (const auto* dict = get_if<Dict>()) return !dict->entries().empty();
  if (const auto real = number()) return *real != 0;
  return is<Object>();
}

bool Value::hashable() const {
  const auto* list = get_if<List>();
  if (list == nullptr) return !is<Dict>();
  if (list->type() == List::Type::kDictValues) unsupported("hashing a dict's values()");
  if (list->type() != List::Type::kTuple) return list->type() == List::Type::kRange;
  for (const Value& item : *list) {
    if (!item.hashable()) return false;
  }
  return true;
}

int Value::depth() const {
  if (const auto* list = get_if<List>()) return list->depth();
  if (const auto* dict = get_if<Dict>()) return dict->depth();
  if (const auto* object = get_if<Object>()) return object->depth();
  return 0;
}

std::string_view Value::type_name() const {
  static constexpr std::array kLists{"list", "tuple", "range", "dict_keys", "dict_values", "dict_items"};
  static constexpr std::array kOthers{"Undefined", "NoneType", "bool", "int", "float", "str", "", "dict"};
  if (const auto* list = get_if<List>()) return kLists[static_cast<size_t>(list->type())];
  if (const auto* object = get_if<Object>()) return object->type_name();
  return kOthers.at(data_.index());
}

const Text& Value::text() const {
  if (!is<Text>()) reject("a string");
  return *get_if<Text>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) reject("a mapping");
  return *get_if<Dict>();
}

int64_t Value::index() const {
  constexpr Integer kBound = INT64_MAX / 2;
  const auto whole = integer();
  if (!whole) reject("an integer");
  return static_cast<int64_t>(std::clamp(*whole, -kBound, kBound));
}

void Value::reject(std::string_view expected) const {
  require_defined();
  throw Error("expected {}, not '{}'", expected, type_name());
}

void Value::require_defined() const {
  if (const auto* undefined = get_if<Undefined>()) undefined->fail();
}

Object::Object(std::string_view type_name, int held_depth) : type_name_(type_name), depth_(held_depth + 1) {
  check_depth(depth_, kMaxNesting, "a value");
  Budget::spend_bytes(2 * sizeof(Value));
}

}  // namespace krait::jinja
