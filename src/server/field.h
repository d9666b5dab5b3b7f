#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace krait {

// A place in a request's JSON. Null counts as absent, and a wrong type throws an Error that names the place.
class Field {
 public:
  // Parses a request's body, which must be an object. The fields taken from this one borrow from it.
  explicit Field(std::string_view body);

  explicit operator bool() const { return value_ != nullptr; }
  const Json* json() const { return value_; }
  const std::string& name() const { return name_; }

  bool is_text() const;
  bool is_list() const;
  bool is_blank() const;  // absent, false, or an empty text, list or object

  // An absent object has no members, and an absent list no items.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, Field>> members() const;
  size_t size() const;
  Field item(size_t index) const;

  // T is bool, int, uint64_t, float, std::string, or a vector of int or of std::string. A number beyond the
  // range of an int becomes the nearest int.
  template <class T>
  T as() const;

  template <class T>
  T value_or(T fallback) const {
    return *this ? as<T>() : std::move(fallback);
  }

  template <class T>
  void read(T& target) const {
    if (*this) target = as<T>();
  }

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Field(const Json* value, std::string name);

  std::shared_ptr<const Json> body_;  // set in the root alone
  const Json* value_;
  std::string name_;
};

template <>
bool Field::as() const;
template <>
int Field::as() const;
template <>
uint64_t Field::as() const;
template <>
float Field::as() const;
template <>
std::string Field::as() const;
template <>
std::vector<int> Field::as() const;
template <>
std::vector<std::string> Field::as() const;

}  // namespace krait
