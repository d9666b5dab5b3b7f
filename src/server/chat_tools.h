#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "server/field.h"

namespace krait {

// A tool as its client knows it. The model knows only functions, each by one name.
struct ToolIdentity {
  std::string name;
  std::string space;       // its namespace, if any
  bool is_custom = false;  // it takes free text, which the model gives as the one argument of a function

  std::string function_name() const;
};

class ChatTools {
 public:
  enum class Choice : uint8_t { kAuto, kNone, kRequired };
  struct Tool {
    ToolIdentity identity;
    std::shared_ptr<const Json> schema;
    bool is_strict = false;  // its arguments must match the schema
  };

  // In the shapes of both of OpenAI's APIs.
  void add_openai_tools(const Field& tools, const std::string& space = {});
  void read_openai_choice(const Field& body);

  void add_function(const ToolIdentity& identity, std::string description, const Field& schema,
                    bool is_strict);
  // For a tool that the API's own provider would run.
  static void skip(const Field& tool);

  const Json& definitions() const { return definitions_; }  // for the template
  const std::map<std::string, Tool>& by_function_name() const { return tools_; }

  Choice choice = Choice::kAuto;
  std::string required_name;  // of the function to call, if only one will do
  bool allows_several_calls = true;

 private:
  void add(const ToolIdentity& identity, const Json& schema, bool is_strict, Json definition);

  Json definitions_ = Json::array();
  std::map<std::string, Tool> tools_;
};

// An earlier call, as an item of a message's tool_calls.
Json function_call(const Field& id, const std::string& name, Json arguments);
Json custom_arguments(const Field& input);

}  // namespace krait
