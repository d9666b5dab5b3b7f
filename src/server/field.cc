#include "server/field.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {
namespace {

// Finding a member takes linear time, and a batch finds each of them once for every prompt.
constexpr size_t kMaxNamedMembers = 256;

// Clients in languages with one number type may send 16.0.
bool is_whole(const Json& value) {
  return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
}

template <class T>
T nearest(const Json& number) {
  using Limits = std::numeric_limits<T>;
  return static_cast<T>(std::clamp<double>(number.get<double>(), Limits::lowest(), Limits::max()));
}

}  // namespace

Field::Field(std::string_view body)
    : body_(std::make_shared<const Json>(parse_json(body, "the request's body"))), value_(body_.get()) {
  if (!value_->is_object()) throw Error("the request's body must be a JSON object");
}

Field::Field(const Json* value, std::string name)
    : value_(value != nullptr && !value->is_null() ? value : nullptr), name_(std::move(name)) {}

bool Field::is_text() const { return *this && value_->is_string(); }

bool Field::is_list() const { return *this && value_->is_array(); }

bool Field::is_blank() const {
  if (is_text()) return value_->get_ref<const std::string&>().empty();
  return !*this || value_->empty() || (value_->is_boolean() && !value_->get<bool>());
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!*this) return {nullptr, std::move(name)};
  if (!value_->is_object()) reject("an object");
  if (value_->size() > kMaxNamedMembers) {
    throw Error("an object of the request has {} members, and the limit is {}", value_->size(),
                kMaxNamedMembers);
  }
  const auto member = value_->find(key);
  return {member == value_->end() ? nullptr : &*member, std::move(name)};
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  std::vector<std::pair<std::string_view, Field>> members;
  if (!*this) return members;
  if (!value_->is_object()) reject("an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(&value, fmt::format("{}.{:.40}", name_, key)));
  }
  return members;
}

size_t Field::size() const {
  if (*this && !is_list()) reject("a list");
  return *this ? value_->size() : 0;
}

Field Field::item(size_t index) const {
  return {index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", name_, index)};
}

void Field::reject(std::string_view expected) const {
  throw Error("{} {} {}", name_, *this ? "must be" : "is required, as", expected);
}

template <>
bool Field::as() const {
  if (!*this || !value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

template <>
int Field::as() const {
  if (!*this || !is_whole(*value_)) reject("an integer");
  return nearest<int>(*value_);
}

template <>
uint64_t Field::as() const {
  return *this && value_->is_number_integer() ? value_->get<uint64_t>() : as<int>();
}

template <>
float Field::as() const {
  if (!*this || !value_->is_number()) reject("a number");
  return nearest<float>(*value_);
}

template <>
std::string Field::as() const {
  if (!is_text()) reject("a string");
  return value_->get<std::string>();
}

template <>
std::vector<int> Field::as() const {
  if (!is_list() || !std::all_of(value_->begin(), value_->end(), is_whole)) reject("a list of integers");
  std::vector<int> numbers(size());
  std::transform(value_->begin(), value_->end(), numbers.begin(), nearest<int>);
  return numbers;
}

template <>
std::vector<std::string> Field::as() const {
  if (is_text()) return {as<std::string>()};
  if (!is_list() || !std::all_of(value_->begin(), value_->end(), std::mem_fn(&Json::is_string))) {
    reject("a string or a list of strings");
  }
  return {value_->begin(), value_->end()};
}

}  // namespace krait
