#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

// Python's values, as far as a sandboxed template can see them. Only objects ever change.
namespace krait::jinja {

class Dict;
class Object;
class Value;

using Integer = __int128;  // JSON has both int64 and uint64; overflow is refused

struct None {};

struct Undefined {
  Text name;
  std::string_view owner;  // the type that lacks the attribute `name`; empty for a variable

  [[noreturn]] void fail() const;
};

// Python's sequences and dict views. Like Text, it is a window on a shared buffer: slices take constant
// time, and `all = all + [more]` in a loop is linear. A range has no buffer and yields its positions.
class List {
 public:
  enum class Type : uint8_t { kList, kTuple, kRange, kDictKeys, kDictValues, kDictItems };

  class Iterator {
   public:
    Iterator(const List& list, size_t index) : list_(&list), index_(index) {}
    Value operator*() const;
    void operator++() { ++index_; }
    bool operator==(const Iterator&) const = default;

   private:
    const List* list_;
    size_t index_;
  };

  List() = default;
  explicit List(std::vector<Value> items, Type type = Type::kList);
  static List range(int64_t first, int64_t step, size_t size);

  Type type() const { return type_; }
  bool is_dict_view() const { return type_ >= Type::kDictKeys; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int depth() const;
  Value operator[](size_t index) const;
  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, size_}; }

  List as(Type type) const;
  List slice(int64_t first, int64_t step, size_t size) const;
  List reversed() const { return slice(int64_t{size_} - 1, -1, size_); }
  List followed_by(const List& more) const;
  std::vector<Value> to_vector() const;

 private:
  struct Buffer;

  std::shared_ptr<Buffer> buffer_;
  int64_t first_ = 0;
  int64_t step_ = 1;
  uint32_t size_ = 0;
  Type type_ = Type::kList;
};

class Value {
 public:
  Value();  // undefined
  Value(Undefined undefined);
  Value(None none);
  Value(std::same_as<bool> auto flag) : data_(flag) {}
  Value(Integer integer);
  Value(std::same_as<double> auto number) : data_(number) {}
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);

  // Out of line, since every file of the interpreter would otherwise compile the variant's.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // The value as a T, or null. T may be Dict or derive from Object.
  template <class T>
  auto get_if() const {
    if constexpr (std::is_same_v<T, Dict>) {
      const auto* dict = std::get_if<std::shared_ptr<const Dict>>(&data_);
      return dict ? dict->get() : nullptr;
    } else if constexpr (std::is_base_of_v<Object, T>) {
      const auto* object = std::get_if<std::shared_ptr<Object>>(&data_);
      return object ? dynamic_cast<T*>(object->get()) : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }

  template <class T>
  bool is() const {
    return get_if<T>() != nullptr;
  }

  std::optional<Integer> integer() const;  // of an int or a bool
  std::optional<double> number() const;    // of those or a float
  bool truthy() const;
  bool hashable() const;
  int depth() const;  // of the containers within containers
  std::string_view type_name() const;

  // These throw for any other type.
  const Text& text() const;
  const Dict& dict() const;
  int64_t index() const;  // clamped to half the range of its type, so that sums of two are safe
  [[noreturn]] void reject(std::string_view expected) const;
  void require_defined() const;

 private:
  std::variant<Undefined, None, bool, Integer, double, Text, List, std::shared_ptr<const Dict>,
               std::shared_ptr<Object>>
      data_;
};

// Keeps its keys in the order in which they were first set.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  int depth() const { return depth_; }
  const Value* find(const Value& key) const;
  void set(Value key, Value value);

  List keys() const;
  List values() const;
  List items() const;

 private:
  std::optional<size_t> position_of(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  // by hash; empty while a search is as fast
  int depth_ = 1;
};

// Anything with an identity: a function, a macro, a namespace, a loop or a generator.
class Object {
 public:
  // `held_depth` is that of the values which it keeps alive.
  explicit Object(std::string_view type_name, int held_depth = 0);
  virtual ~Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  std::string_view type_name() const { return type_name_; }
  int depth() const { return depth_; }
  virtual std::optional<Value> attribute(const Text& /*name*/) { return std::nullopt; }

 private:
  std::string_view type_name_;
  int depth_;
};

}  // namespace krait::jinja
