#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace krait::launch {

// A YAML value with its aliases and merge keys expanded.
struct Yaml {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMapping };

  Kind kind = Kind::kNull;
  bool quoted = false;
  int line = 0;     // of its key, if it has one
  std::string key;  // if it is a member of a mapping
  std::string text;
  std::vector<Yaml> items;  // of a list, or members with distinct keys

  const Yaml* find(std::string_view name) const;
  // As YAML 1.1 has it, which SGLang reads: yes and on are true.
  std::optional<bool> boolean() const;
};

// Every document of `text`. Tabs may indent. An Error names `source` and the line.
std::vector<Yaml> parse_yaml(std::string_view text, std::string_view source);

}  // namespace krait::launch
