#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {

Config Config::from_file(const std::filesystem::path& file, std::string_view overrides) {
  Json root = read_json_file(file);
  if (!root.is_object()) throw Error("{} does not hold a JSON object", file.string());
  return from_json(std::move(root), file.string() + ": ", overrides);
}

Config Config::from_json(Json object, std::string place, std::string_view overrides) {
  auto root = std::make_shared<Json>(std::move(object));
  if (!overrides.empty()) {
    const Json patch = parse_json(overrides, "--json-model-override-args");
    if (!patch.is_object()) throw Error("--json-model-override-args must be a JSON object");
    // The language model of a multimodal config reads nothing from the top level.
    if (const auto text = root->find("text_config"); text != root->end() && text->is_object())
      text->merge_patch(patch);
    root->merge_patch(patch);
  }
  return {std::move(root), std::move(place)};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : object_->items()) names.push_back(entry.key());
  return names;
}

const Json* Config::find(std::string_view key) const {
  const auto entry = object_->find(key);
  return entry == object_->end() || entry->is_null() ? nullptr : &*entry;
}

bool Config::is_list(std::string_view key) const { return has(key) && find(key)->is_array(); }

bool Config::is_null(std::string_view key) const { return object_->contains(key) && !has(key); }

void Config::refuse(std::string_view key, std::string_view complaint) const {
  throw Error("{}{} {}", place_, key, complaint);
}

template <class T, class Accepts>
T Config::read(std::string_view key, std::optional<T> fallback, std::string_view kind,
               Accepts accepts) const {
  const Json* value = find(key);
  if (value == nullptr) {
    if (!fallback) refuse(key, "is missing");
    return *fallback;
  }
  if (!accepts(*value))
    refuse(key, fmt::format("must be {}, not {:.60}", kind,
                            value->dump(-1, ' ', false, Json::error_handler_t::replace)));
  return value->get<T>();
}

int Config::whole_number(std::string_view key, std::optional<int> fallback, int least, int most) const {
  return read(key, fallback, fmt::format("a whole number from {} to {}", least, most),
              [&](const Json& value) {
                const double number = value.is_number() ? value.get<double>() : -1;
                return number >= least && number <= most && number == std::floor(number);
              });
}

double Config::number(std::string_view key, std::optional<double> fallback) const {
  return read(key, fallback, "a number", [](const Json& value) { return value.is_number(); });
}

bool Config::flag(std::string_view key, bool fallback) const {
  return read<bool>(key, fallback, "true or false", [](const Json& value) { return value.is_boolean(); });
}

std::string Config::text(std::string_view key, std::optional<std::string> fallback) const {
  return read(key, std::move(fallback), "a string", [](const Json& value) { return value.is_string(); });
}

std::vector<std::string> Config::texts(std::string_view key) const {
  return read<std::vector<std::string>>(key, {}, "a list of strings", [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, &Json::is_string);
  });
}

std::vector<int> Config::indices(std::string_view key) const {
  return read<std::vector<int>>(key, std::vector<int>(), "a list of whole numbers", [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, [](const Json& item) {
             return item.is_number_integer() && item >= 0 && item <= kMaxSize;
           });
  });
}

std::vector<float> Config::floats(std::string_view key, const std::vector<float>& fallback) const {
  const Json infinity = {{"__float__", "Infinity"}};  // as transformers writes it
  const Json list = read<Json>(
      key, Json(fallback), fmt::format("a list of {} numbers", fallback.size()), [&](const Json& value) {
        return value.is_array() && value.size() == fallback.size() &&
               std::ranges::all_of(value,
                                   [&](const Json& item) { return item.is_number() || item == infinity; });
      });
  std::vector<float> values;
  for (const Json& item : list) values.push_back(item.is_number() ? item.get<float>() : INFINITY);
  return values;
}

void Config::require_flag(std::string_view key, bool only) const {
  if (flag(key, only) != only) refuse(key, fmt::format("{} is not implemented", !only));
}

void Config::require_text(std::string_view key, const std::string& only) const {
  if (const std::string value = text(key, only); value != only)
    refuse(key, fmt::format("is {:?}; only {} is implemented for this family", value, only));
}

std::optional<Config> Config::section(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse(key, "must be an object");
  return Config({object_, value}, fmt::format("{}{}.", place_, key));
}

Config Config::required_section(std::string_view key) const {
  std::optional<Config> found = section(key);
  if (!found) refuse(key, "is missing");
  return std::move(*found);
}

}  // namespace krait
