#include "grammar/patterns.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {
namespace {

bool is_among(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::count(keys, key) > 0;
}

Pattern pattern_with(const char* type, const char* key, Json value) {
  Pattern pattern = {{"type", type}};
  pattern[key] = std::move(value);
  return pattern;
}

// Visits a schema and those within it. `Schema` is Json or const Json.
template <class Schema, class Visit>
void for_each_schema(Schema& schema, const Visit& visit) {
  if (schema.is_array()) {
    for (Schema& each : schema) for_each_schema(each, visit);
  }
  if (!schema.is_object()) return;
  visit(schema);
  for (auto member = schema.begin(); member != schema.end(); ++member) {
    if (is_among(member.key(), {"properties", "patternProperties", "$defs", "definitions"})) {
      for (Schema& each : *member) for_each_schema(each, visit);
    } else if (is_among(member.key(), {"items", "prefixItems", "additionalProperties", "propertyNames",
                                       "anyOf", "oneOf", "allOf"})) {
      for_each_schema(*member, visit);
    }
  }
}

// XGrammar allows only the members that a schema names, so one that names none would always be empty.
void open_containers(Json& schema) {
  const auto is_bare = [&](const char* type, std::initializer_list<const char*> keys) {
    const auto types = schema.find("type");  // a string is its own one item
    return types != schema.end() && std::count(types->begin(), types->end(), type) > 0 &&
           std::ranges::none_of(keys, [&](const char* key) { return schema.contains(key); });
  };
  if (is_bare("object", {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"}))
    schema["additionalProperties"] = true;
  if (is_bare("array", {"items", "prefixItems", "unevaluatedItems"})) schema["items"] = true;
}

}  // namespace

Pattern text_pattern(std::string_view text) { return pattern_with("const_string", "value", text); }

// XGrammar takes a line break in a character class only as an escape.
Pattern regex_pattern(std::string_view regex) {
  std::string escaped;
  bool follows_backslash = false;
  for (const char byte : regex) {
    const bool is_break = byte == '\n' || byte == '\r';
    if (is_break && !follows_backslash) escaped += '\\';
    escaped += is_break ? (byte == '\n' ? 'n' : 'r') : byte;
    follows_backslash = byte == '\\' && !follows_backslash;
  }
  return pattern_with("regex", "pattern", std::move(escaped));
}

Pattern ebnf_pattern(std::string_view ebnf) { return pattern_with("grammar", "grammar", ebnf); }

Pattern json_pattern(const Json& schema, std::string_view style) {
  Pattern pattern = {{"type", "json_schema"}, {"style", style}};
  for_each_schema(pattern["json_schema"] = schema, open_containers);
  return pattern;
}

Pattern sequence_of(std::vector<Pattern> parts) {
  return pattern_with("sequence", "elements", Json::array_t(std::move(parts)));
}

Pattern one_of(std::vector<Pattern> choices) {
  return pattern_with("or", "elements", Json::array_t(std::move(choices)));
}

Pattern optional_pattern(Pattern pattern) { return pattern_with("optional", "content", std::move(pattern)); }

Pattern text_through(std::string_view end) {
  return {{"type", "tag"}, {"begin", ""}, {"content", {{"type", "any_text"}}}, {"end", end}};
}

Json any_object_schema() { return {{"type", "object"}}; }

void check_grammar_size(size_t bytes) {
  if (bytes > kMaxGrammarBytes)
    throw Error("the grammar is longer than the limit of {} bytes", kMaxGrammarBytes);
}

void check_enforceable(const Json& schema) {
  for_each_schema(schema, [](const Json& each) {
    for (const auto& [key, value] : each.get_ref<const Json::object_t&>()) {
      if (is_among(key, {"not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"}) ||
          (key == "uniqueItems" && value == true)) {
        throw Error("the schema's keyword {:?} is not supported", key);
      }
    }
  });
}

}  // namespace krait
