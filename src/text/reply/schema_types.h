#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace krait {

// A set of JSON's types.
using JsonTypes = uint8_t;
inline constexpr JsonTypes kJsonString = 1;
inline constexpr JsonTypes kJsonNumber = 2;
inline constexpr JsonTypes kJsonBoolean = 4;
inline constexpr JsonTypes kJsonNull = 8;
inline constexpr JsonTypes kJsonObject = 16;
inline constexpr JsonTypes kJsonArray = 32;

// The types that a tool's schema allows for one parameter, or none if it does not say.
JsonTypes parameter_types(const Json& schema, std::string_view name);

// The strings that the schema lists for one parameter, in an enum or const.
std::vector<std::string_view> parameter_choices(const Json& schema, std::string_view name);

// Of the JSON value that starts with this byte.
JsonTypes type_starting_with(int byte);

}  // namespace krait
