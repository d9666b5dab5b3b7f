#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/version.h"

namespace krait::launch {

enum class Arity : uint8_t { kNone, kOne, kOptional, kSome, kAny };

// kSize is an integer that may end in k, M, G, T, Ki, Mi, Gi or Ti.
enum class ValueType : uint8_t { kText, kInt, kSize, kFloat, kJson };

enum class Standing : uint8_t {
  kCurrent,
  kNotInConfig,  // refused as a key of a --config file
  kRemoved,      // known only in order to be refused
};

// One spelling of a flag, in the versions that define it alike.
struct Flag {
  std::string_view name;
  std::string_view alias_of;
  Versions versions;
  Arity arity = Arity::kOne;
  ValueType type = ValueType::kText;
  Standing standing = Standing::kCurrent;
  std::string_view choices;  // separated by spaces; empty if any value will do

  std::string_view main_name() const { return alias_of.empty() ? name : alias_of; }
};

// Sorted by name, then by version.
std::span<const Flag> sglang_flags();

// The flags that one program takes: those of one SGLang version, or Krait's, which are those of every
// version and its own.
class Dialect {
 public:
  explicit Dialect(Version version) : versions_{version, version} {}
  // An own flag matches by its exact name only, so that it makes no prefix ambiguous. One that SGLang has
  // too adds its choices.
  explicit Dialect(std::vector<Flag> own) : own_(std::move(own)) {}

  bool is_krait() const { return versions_.first != versions_.last; }
  Versions versions() const { return versions_; }
  std::string program() const;

  const Flag* find_exact(std::string_view name) const;
  // The flag of this name, or else those that it is a prefix of.
  std::vector<const Flag*> match(std::string_view spelling) const;
  std::vector<std::string_view> names() const;
  std::vector<std::string_view> choices(const Flag& flag) const;

 private:
  Versions versions_;
  std::vector<Flag> own_;
};

// Numbers as Python reads them. Integers beyond 64 bits saturate.
std::optional<int64_t> parse_integer(std::string_view text, ValueType type = ValueType::kInt);
std::optional<double> parse_float(std::string_view text);

}  // namespace krait::launch
