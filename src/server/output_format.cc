#include "server/output_format.h"

#include "base/error.h"

namespace krait {
namespace {

// SGLang takes JSON as a string that holds it.
Json embedded_json(const Field& field) {
  if (!field) field.reject("an object");
  Json json = field.is_text() ? parse_json(field.as<std::string>(), field.name()) : *field.json();
  if (!json.is_object()) field.reject("an object, or a string that holds one");
  return json;
}

Pattern schema_pattern(const Field& field) {
  const Json schema = embedded_json(field);
  check_enforceable(schema);
  return json_pattern(schema);
}

// The older shape lists `structures`, each a schema between two texts.
Pattern tag_pattern(const Field& field) {
  Json tag = embedded_json(field);
  if (tag.contains("format")) return std::move(tag["format"]);
  Json& tags = tag["structures"];
  if (!tags.is_array())
    field.reject(R"(a structural tag, with "format" or with "structures" and "triggers")");
  for (Json& each : tags) {
    if (!each.is_object()) field.reject("a structural tag whose structures are objects");
    each["content"] = json_pattern(each.value("schema", any_object_schema()));
    each.erase("schema");
  }
  Json triggers = tag.value("triggers", Json());
  return {{"type", "triggered_tags"}, {"triggers", std::move(triggers)}, {"tags", std::move(tags)}};
}

bool is_given(const Field& field) { return field && !(field.is_text() && field.is_blank()); }

}  // namespace

OutputFormat::OutputFormat(const Field& fields) {
  if (const Field field = fields["json_schema"]; is_given(field)) set(field, schema_pattern(field));
  if (const Field field = fields["regex"]; is_given(field))
    set(field, regex_pattern(field.as<std::string>()));
  if (const Field field = fields["ebnf"]; is_given(field)) set(field, ebnf_pattern(field.as<std::string>()));
  if (const Field field = fields["structural_tag"]; is_given(field)) set(field, tag_pattern(field));
  read_typed(fields["response_format"]);
}

void OutputFormat::read_typed(const Field& format) {
  const auto type = format["type"].value_or<std::string>("text");
  if (type == "json_object") {
    set(format, json_pattern(any_object_schema()));
  } else if (type == "json_schema") {
    // Chat completions nest the schema one level deeper.
    set(format, schema_pattern((format["json_schema"] ? format["json_schema"] : format)["schema"]));
  } else if (type == "structural_tag") {
    set(format, tag_pattern(format));
  } else if (type != "text") {
    format["type"].reject(R"("text", "json_object", "json_schema" or "structural_tag")");
  }
}

void OutputFormat::set(const Field& from, Pattern pattern) {
  if (pattern_) throw Error("{} and {} cannot both be given", place_, from.name());
  pattern_.emplace(std::move(pattern));
  place_ = from.name();
}

void constrain(const Service& service, const std::optional<Pattern>& pattern, Request& request) {
  if (!pattern) return;
  request.grammar = service.grammars.compile(*pattern);
  std::vector<TokenId>& shown = request.sampling.shown_tokens;
  shown.append_range(service.grammars.marks());
}

}  // namespace krait
