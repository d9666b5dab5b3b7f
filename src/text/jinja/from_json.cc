#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace krait::jinja {

Value from_request(const Json& json) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), Origin::kRequest);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return Integer{json.get<int64_t>()};
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    std::vector<Value> items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_request(item));
    return List(std::move(items));
  }
  if (!json.is_object()) return None();
  Dict dict;
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
    dict.set(Text(key, Origin::kRequest), from_request(member));
  }
  return dict;
}

}  // namespace krait::jinja
