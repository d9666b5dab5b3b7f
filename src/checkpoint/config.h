#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace krait {

// One object of a config.json, read by type. A null value counts as absent, and a value of the wrong
// type throws an Error that names the file and the key.
class Config {
 public:
  static constexpr int kMaxSize = 1 << 24;
  static constexpr int kMaxCount = 1 << 13;  // of layers, heads and a head's elements: products fit an int

  // `overrides` is a JSON object to merge over the file and over its text_config, or empty.
  static Config from_file(const std::filesystem::path& file, std::string_view overrides = {});
  // `place` goes before a key in messages.
  static Config from_json(Json object, std::string place, std::string_view overrides = {});

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_list(std::string_view key) const;
  bool is_null(std::string_view key) const;  // for the few keys where that differs from being absent

  // Of two spellings of a key, the first if it is there.
  std::string_view either(std::string_view key, std::string_view other) const {
    return has(key) ? key : other;
  }
  std::vector<std::string> keys() const;

  // Without a fallback the key is required. Sizes and counts are whole numbers from 1 on.
  int size(std::string_view key, std::optional<int> fallback = {}, int limit = kMaxSize) const {
    return whole_number(key, fallback, 1, limit);
  }
  int count(std::string_view key, std::optional<int> fallback = {}) const {
    return size(key, fallback, kMaxCount);
  }
  int count_or_zero(std::string_view key, int fallback, int limit = kMaxCount) const {
    return whole_number(key, fallback, 0, limit);
  }
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<int> indices(std::string_view key) const;  // whole numbers from 0 on; none if absent
  // As many as `fallback` has. One too large for a float is infinite.
  std::vector<float> floats(std::string_view key, const std::vector<float>& fallback) const;
  std::optional<Config> section(std::string_view key) const;
  Config required_section(std::string_view key) const;

  // The language model's part of a multimodal config, or else the whole.
  Config text_model() const { return section("text_config").value_or(*this); }

  // Refuse an option that is there with any other value.
  void require_flag(std::string_view key, bool only) const;
  void require_text(std::string_view key, const std::string& only) const;

  // Throws "FILE: KEY complaint".
  [[noreturn]] void refuse(std::string_view key, std::string_view complaint) const;

 private:
  Config(std::shared_ptr<const Json> object, std::string place)
      : object_(std::move(object)), place_(std::move(place)) {}

  const Json* find(std::string_view key) const;
  int whole_number(std::string_view key, std::optional<int> fallback, int least, int most) const;
  template <class T, class Accepts>
  T read(std::string_view key, std::optional<T> fallback, std::string_view kind, Accepts accepts) const;

  std::shared_ptr<const Json> object_;
  std::string place_;  // what goes before a key in messages
};

}  // namespace krait
