#include "server/chat_tools.h"

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace krait {
namespace {

constexpr size_t kMaxTools = 4096;
constexpr const char* kCustomParameter = "input";

// Chat completions nest a tool's members under its type, and responses do not.
Field members_of(const Field& tool, const std::string& type) { return tool[type] ? tool[type] : tool; }

Json definition_of(const ToolIdentity& identity, std::string description, const Json& schema) {
  return {{"type", "function"},
          {"function",
           {{"name", identity.function_name()},
            {"description", std::move(description)},
            {"parameters", schema}}}};
}

Json schema_in(const Field& field) {
  if (!field) return {{"type", "object"}, {"properties", Json::object()}};
  if (!field.json()->is_object()) field.reject("a JSON Schema object");
  return *field.json();
}

Json custom_schema(const Field& format) {
  const Field grammar = members_of(format, "grammar");
  std::string description = "The tool's input, as plain text.";
  if (grammar["definition"]) {
    description += fmt::format(" It must follow this {} grammar:\n{}", grammar["syntax"].as<std::string>(),
                               grammar["definition"].as<std::string>());
  }
  return {{"type", "object"},
          {"properties", {{kCustomParameter, {{"type", "string"}, {"description", description}}}}},
          {"required", Json::array({kCustomParameter})}};
}

}  // namespace

std::string ToolIdentity::function_name() const {
  return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

void ChatTools::add_openai_tools(const Field& tools, const std::string& space) {
  for (size_t i = 0; i < tools.size(); ++i) {
    const Field tool = tools.item(i);
    const auto type = tool["type"].value_or<std::string>("function");
    if (type == "namespace" && space.empty()) {
      add_openai_tools(tool["tools"], tool["name"].as<std::string>());
      continue;
    }
    if (type != "function" && type != "custom") {
      skip(tool);
      continue;
    }
    const Field members = members_of(tool, type);
    const ToolIdentity identity{members["name"].as<std::string>(), space, type == "custom"};
    const Json schema =
        identity.is_custom ? custom_schema(members["format"]) : schema_in(members["parameters"]);
    const bool suits_templates = tool["function"] && space.empty() && !identity.is_custom;
    add(identity, schema, members["strict"].value_or(false),
        suits_templates ? *tool.json()
                        : definition_of(identity, members["description"].value_or<std::string>(""), schema));
  }
}

void ChatTools::read_openai_choice(const Field& body) {
  body["parallel_tool_calls"].read(allows_several_calls);
  const Field given = body["tool_choice"];
  if (!given) return;
  const auto kind = (given.is_text() ? given : given["type"]).as<std::string>();
  if (kind == "auto") return;
  choice = kind == "none" ? Choice::kNone : Choice::kRequired;
  if (kind == "none" || kind == "required") return;
  if (given.is_text() || (kind != "function" && kind != "custom"))
    given.reject(R"("auto", "none", "required", a function or a custom tool)");
  required_name = ToolIdentity{members_of(given, kind)["name"].as<std::string>(),
                               given["namespace"].value_or<std::string>("")}
                      .function_name();
}

void ChatTools::add_function(const ToolIdentity& identity, std::string description, const Field& schema,
                             bool is_strict) {
  const Json parameters = schema_in(schema);
  add(identity, parameters, is_strict, definition_of(identity, std::move(description), parameters));
}

void ChatTools::skip(const Field& tool) {
  spdlog::info("Skipped a hosted tool of type {:?}", tool["type"].as<std::string>().substr(0, 60));
}

void ChatTools::add(const ToolIdentity& identity, const Json& schema, bool is_strict, Json definition) {
  if (identity.name.empty()) throw Error("a tool has an empty name");
  if (definitions_.size() == kMaxTools)
    throw Error("the request has more tools than the limit of {}", kMaxTools);
  tools_[identity.function_name()] = {identity, std::make_shared<const Json>(schema), is_strict};
  definitions_.push_back(std::move(definition));
}

Json function_call(const Field& id, const std::string& name, Json arguments) {
  return {{"id", id.as<std::string>()},
          {"type", "function"},
          {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

Json custom_arguments(const Field& input) { return {{kCustomParameter, input.as<std::string>()}}; }

}  // namespace krait
