#include "grammar/reply_patterns.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/reply/call_reader.h"

namespace krait {
namespace {

using Syntax = CallFormat::Syntax;

constexpr std::string_view kGap = "[ \n]{0,4}";

// `item`, and more of it after `separator`.
Pattern repeated(Pattern item, std::string_view separator) {
  const Json tag = {{"type", "tag"}, {"begin", ""}, {"content", std::move(item)}, {"end", ""}};
  return {{"type", "tags_with_separator"},
          {"tags", Json::array({tag})},
          {"separator", separator},
          {"at_least_one", true}};
}

// key=value, with the values as JSON. The required ones come first, so that the others can each bring their
// comma. Where none is required, any one may come first.
Pattern keyword_arguments(const Json* schema) {
  if (schema == nullptr) {
    return optional_pattern(
        repeated(sequence_of({regex_pattern("[A-Za-z_][A-Za-z0-9_]*="), json_pattern(true)}), ", "));
  }
  const Json properties = schema->value("properties", Json::object());
  const Json required = schema->value("required", Json::array());
  Json definitions = Json::object();
  for (const char* key : {"$defs", "definitions"}) {
    if (schema->contains(key)) definitions[key] = schema->at(key);
  }
  check_grammar_size(properties.size() * (definitions.dump().size() + required.size()));
  std::vector<Pattern> parts;
  std::vector<Pattern> others;
  for (const auto& [key, property] : properties.items()) {
    Json value = property;
    if (value.is_object()) value.update(definitions);
    const bool is_required = std::find(required.begin(), required.end(), key) != required.end();
    if (is_required && !parts.empty()) parts.push_back(text_pattern(", "));
    (is_required ? parts : others).push_back(sequence_of({text_pattern(key + '='), json_pattern(value)}));
  }
  const bool may_be_empty = parts.empty();
  if (may_be_empty && others.empty()) return text_pattern("");
  if (may_be_empty) parts.push_back(one_of(others));
  for (Pattern& other : others)
    parts.push_back(optional_pattern(sequence_of({text_pattern(", "), std::move(other)})));
  return may_be_empty ? optional_pattern(sequence_of(std::move(parts))) : sequence_of(std::move(parts));
}

// Some templates print a parameter as Python does, and so their models write True.
Json with_python_booleans(Json schema) {
  const auto properties = schema.find("properties");
  if (properties == schema.end()) return schema;
  for (Json& property : *properties) {
    if (property.is_object() && property.value("type", Json()) == "boolean" && !property.contains("const") &&
        !property.contains("enum"))
      property = {{"enum", {"true", "false", "True", "False"}}};
  }
  return schema;
}

// From the tool's name to the end of its call.
Pattern call_of(const CallFormat& format, const CallableTool& tool) {
  if (!is_writable_name(tool.name))
    throw Error(
        "a model cannot write the name of the tool {:?}: it is too long, or has a bracket, quote or space",
        tool.name.substr(0, 80));
  // Kimi numbers its calls. The parser drops the number, so any will do.
  const std::string_view lead = format.named_lead;
  const size_t number = std::min(lead.find("{1}"), lead.size());
  std::vector<Pattern> parts = {text_pattern(fmt::format(fmt::runtime(lead.substr(0, number)), tool.name))};
  if (number < lead.size())
    parts.insert(parts.end(), {regex_pattern("[0-9]{1,6}"), text_pattern(lead.substr(number + 3))});

  Json schema = tool.schema != nullptr ? *tool.schema : any_object_schema();
  schema["type"] = "object";
  switch (format.syntax) {
    case Syntax::kJson:
      parts.insert(parts.end(), {text_pattern(" "), json_pattern(schema)});
      if (format.ids == CallFormat::Ids::kNineCharacters)
        parts.push_back(regex_pattern(R"((, "id": "[A-Za-z0-9]{9}")?)"));
      parts.push_back(text_pattern("}"));
      break;
    case Syntax::kParameterTags:
      parts.insert(parts.end(),
                   {json_pattern(with_python_booleans(schema), "qwen_xml"), text_pattern("</function>")});
      break;
    case Syntax::kArgumentTags:
      parts.push_back(json_pattern(schema, "glm_xml"));
      break;
    case Syntax::kPython:
      parts.insert(parts.end(), {keyword_arguments(tool.schema), text_pattern(")")});
      break;
    case Syntax::kSection:
      parts.insert(parts.end(),
                   {json_pattern(schema), text_pattern((lead.ends_with("```json\n") ? "\n```" : "") +
                                                       std::string(format.section_marks[2]))});
  }
  return sequence_of(std::move(parts));
}

// Otherwise each call has an opener of its own.
bool shares_opener(const CallFormat& format) {
  return format.syntax == Syntax::kSection || format.lead.ends_with('[');
}

// From after an opener to after its closer.
Pattern opened_calls(const CallFormat& format, const std::vector<CallableTool>& tools, bool several) {
  std::vector<Pattern> choices;
  choices.reserve(tools.size());
  for (const CallableTool& tool : tools) choices.push_back(call_of(format, tool));
  Pattern calls = one_of(std::move(choices));
  if (format.syntax == Syntax::kSection) {
    calls = sequence_of({text_pattern(format.lead), std::move(calls), regex_pattern("\n?")});
    return sequence_of({several ? repeated(std::move(calls), "") : calls, text_pattern(format.closer)});
  }
  if (several && shares_opener(format)) calls = repeated(std::move(calls), ", ");
  // Mistral's templates differ in the space.
  const Pattern lead = format.lead == " [" ? regex_pattern(R"( ?\[)") : text_pattern(format.lead);
  return sequence_of({lead, std::move(calls), text_pattern(format.calls_end())});
}

}  // namespace

Pattern calls_pattern(const CallFormat& format, const std::vector<CallableTool>& tools, bool several) {
  Pattern calls = sequence_of({text_pattern(format.opener), opened_calls(format, tools, several)});
  if (!several || shares_opener(format) || format.opener.empty()) return calls;
  return repeated(sequence_of({std::move(calls), regex_pattern(kGap)}), "");
}

Pattern text_or_calls_pattern(const CallFormat& format, const std::vector<CallableTool>& tools,
                              bool several) {
  if (format.opener.empty())
    return one_of({calls_pattern(format, tools, several),
                   ebnf_pattern(R"(root ::= [^[{ \t\r\n] [\u0000-\U0010FFFF]*)")});
  Json excluded = Json::array();
  if (format.syntax == Syntax::kParameterTags) excluded.push_back(kFunctionTag);
  return {{"type", "dispatch"},
          {"rules", Json::array({Json::array({format.opener, opened_calls(format, tools, several)})})},
          {"loop", several},
          {"excludes", std::move(excluded)}};
}

Pattern after_reasoning(Pattern answer, bool is_open) {
  Pattern reasoning = sequence_of({text_through(kThinkCloser), regex_pattern(kGap)});
  if (!is_open) reasoning = optional_pattern(sequence_of({text_pattern(kThinkOpener), std::move(reasoning)}));
  return sequence_of({std::move(reasoning), std::move(answer)});
}

}  // namespace krait
