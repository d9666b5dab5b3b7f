#include <nlohmann/json.hpp>

#include "text/chat_messages.h"

namespace krait {
namespace {

// Stand for a client's text, which must reach the prompt.
constexpr const char* kFirst = "Zq1st";
constexpr const char* kSecond = "Zq2nd";

// Some templates insist on ids of nine characters.
constexpr std::string_view kTools = R"([{"type": "function", "function": {"name": "f", "description": "d",
  "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "d"}},
  "required": ["key"]}}}])";
constexpr std::string_view kToolRound = R"([{"role": "user", "content": "u"},
  {"role": "assistant", "content": "", "tool_calls": [{"id": "call00001", "type": "function",
    "function": {"name": "f"}}]},
  {"role": "tool", "tool_call_id": "call00001", "name": "f", "content": "t"}])";

Json say(const char* role, Json content = "x") { return {{"role", role}, {"content", std::move(content)}}; }

bool has(const std::optional<std::string>& prompt, std::string_view part) {
  return prompt && prompt->contains(part);
}

bool shows_both(const std::optional<std::string>& prompt) {
  return has(prompt, kFirst) && has(prompt, kSecond);
}

}  // namespace

MessageSupport find_message_support(const TrialRenderer& render) {
  const Json tools = parse_json(kTools, "the trial tools");
  const bool needs_tools = !render(Json::array({say("user")}), Json());
  const auto chat = [&](std::initializer_list<Json> messages) {
    return render(Json::array_t(messages), needs_tools ? tools : Json());
  };
  MessageSupport support;
  support.developer_role = shows_both(chat({say("developer", kFirst), say("user", kSecond)}));
  support.several_system_messages =
      shows_both(chat({say("system", kFirst), say("system", kSecond), say("user")}));
  support.late_system_messages = shows_both(
      chat({say("system", kFirst), say("user"), say("assistant"), say("system", kSecond), say("user")}));
  support.sole_late_system_message =
      has(chat({say("user"), say("assistant"), say("system", kFirst), say("user")}), kFirst);
  support.consecutive_user_messages = shows_both(chat({say("user", kFirst), say("user", kSecond)}));

  const auto tool_round = [&](const Json& arguments, const std::function<void(Json&, Json&)>& edit = {}) {
    Json messages = parse_json(kToolRound, "the trial messages");
    messages[1]["tool_calls"][0]["function"]["arguments"] = arguments;
    if (edit) edit(messages[1], messages[2]);
    return render(messages, tools);
  };
  const Json object{{"key", "value"}};
  const auto from_object = tool_round(object);
  support.object_arguments = from_object && !has(from_object, "{'key': 'value'}");
  support.string_arguments = tool_round(object.dump()).has_value();

  const Json arguments = support.object_arguments ? object : Json(object.dump());
  const auto from_empty = tool_round(arguments);
  const auto is_clean = [&](const std::optional<std::string>& prompt) {
    return prompt && (prompt == from_empty || !has(prompt, "None"));
  };
  support.null_content =
      is_clean(tool_round(arguments, [](Json& call, Json&) { call["content"] = nullptr; }));
  support.missing_content = is_clean(tool_round(arguments, [](Json& call, Json&) { call.erase("content"); }));

  const Json parts{{{"type", "text"}, {"text", kFirst}}, {{"type", "text"}, {"text", kSecond}}};
  const auto try_parts = [&](const char* role, const std::optional<std::string>& prompt) {
    const bool prints_list = has(prompt, "'text'") || has(prompt, "\"text\"");
    if (shows_both(prompt) && !prints_list) support.roles_with_parts.insert(role);
  };
  try_parts("system", chat({say("system", parts), say("user")}));
  try_parts("developer", chat({say("developer", parts), say("user")}));
  try_parts("user", chat({say("user", parts)}));
  try_parts("assistant", chat({say("user"), say("assistant", parts), say("user")}));
  try_parts("tool", tool_round(arguments, [&](Json&, Json& result) { result["content"] = parts; }));
  return support;
}

}  // namespace krait
