#include "text/reply/schema_types.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace krait {
namespace {

constexpr size_t kMaxAlternatives = 256;

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

// A reference within the schema, such as "#/$defs/Point".
const Json& resolve(const Json& root, std::string_view path) {
  const Json* target = &root;
  for (size_t slash = path.find('/'); slash != path.npos; slash = path.find('/')) {
    path.remove_prefix(slash + 1);
    target = &member(*target, path.substr(0, path.find('/')));
  }
  return *target;
}

// A schema, and all that it refers to or is made of.
std::vector<const Json*> alternatives(const Json& root, const Json& schema) {
  std::vector<const Json*> found;
  const auto add = [&](const Json& each) {
    if (each.is_object() && found.size() < kMaxAlternatives && std::ranges::count(found, &each) == 0)
      found.push_back(&each);
  };
  add(schema);
  size_t visited = 0;
  while (visited < found.size()) {
    const Json& next = *found[visited++];
    if (const auto* path = member(next, "$ref").get_ptr<const std::string*>()) add(resolve(root, *path));
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& each : member(next, key)) add(each);
    }
  }
  return found;
}

JsonTypes type_named(const Json& name) {
  if (name == "string") return kJsonString;
  if (name == "number" || name == "integer") return kJsonNumber;
  if (name == "boolean") return kJsonBoolean;
  if (name == "null") return kJsonNull;
  if (name == "object") return kJsonObject;
  return name == "array" ? kJsonArray : 0;
}

JsonTypes own_types(const Json& schema) {
  JsonTypes types = 0;
  for (const Json& name : member(schema, "type")) types |= type_named(name);  // a string is its own one item
  for (const Json& value : member(schema, "enum")) types |= type_named(value.type_name());
  if (schema.contains("const")) types |= type_named(member(schema, "const").type_name());
  if (types != 0 && member(schema, "nullable") == true) types |= kJsonNull;
  return types;
}

std::vector<const Json*> parameter_schemas(const Json& schema, std::string_view name) {
  std::vector<const Json*> found;
  for (const Json* object : alternatives(schema, schema)) {
    for (const Json* each : alternatives(schema, member(member(*object, "properties"), name)))
      found.push_back(each);
  }
  return found;
}

}  // namespace

JsonTypes parameter_types(const Json& schema, std::string_view name) {
  JsonTypes types = 0;
  for (const Json* each : parameter_schemas(schema, name)) types |= own_types(*each);
  return types;
}

std::vector<std::string_view> parameter_choices(const Json& schema, std::string_view name) {
  std::vector<std::string_view> choices;
  const auto add = [&](const Json& value) {
    if (value.is_string()) choices.emplace_back(value.get_ref<const std::string&>());
  };
  for (const Json* each : parameter_schemas(schema, name)) {
    add(member(*each, "const"));
    for (const Json& value : member(*each, "enum")) add(value);
  }
  return choices;
}

JsonTypes type_starting_with(int byte) {
  switch (byte) {
    case '"':
    case '\'':
      return kJsonString;
    case '{':
      return kJsonObject;
    case '[':
    case '(':
      return kJsonArray;
    case 't':
    case 'T':
    case 'f':
    case 'F':
      return kJsonBoolean;
    case 'n':
    case 'N':
      return kJsonNull;
    default:
      return kJsonNumber;
  }
}

}  // namespace krait
