#include "text/chat_messages.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace krait {
namespace {

constexpr std::string_view kBetweenParts = " ";  // as in SGLang
constexpr std::string_view kBetweenMessages = "\n\n";

bool has_string(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string();
}

const std::string& string_at(const Json& object, const char* key) {
  return object[key].get_ref<const std::string&>();
}

// Clients send back the messages that they got, with every unused field null or empty.
Json without_unused_fields(const Json& message) {
  Json::object_t fields;
  fields.reserve(message.size() + 2);  // growing would copy every member, and two may be added
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    const bool is_unused = key == "tool_calls" ? value.empty() : value.is_null() && key != "content";
    if (!is_unused) fields.emplace_back(key, value);
  }
  return fields;
}

void check_parts(Json& parts, const std::string& place) {
  for (Json& part : parts) {
    if (part.is_string()) part = {{"type", "text"}, {"text", part}};
    if (!has_string(part, "type")) throw Error("{}.content has a part without a \"type\"", place);
    Json& type = part["type"];
    if (type == "input_text" || type == "output_text") type = "text";
    if (type != "text")
      throw Error("{}.content has a part of type {:.60}; only text is supported", place, type.dump());
    if (!has_string(part, "text")) throw Error("{}.content has a text part without a \"text\" string", place);
  }
}

// Makes the content one string, and returns it.
std::string& flatten_content(Json& message) {
  Json& content = message["content"];
  if (!content.is_string()) {
    std::string text;
    std::string_view separator;
    for (const Json& part : content)
      text.append(std::exchange(separator, kBetweenParts)).append(string_at(part, "text"));
    content = std::move(text);
  }
  return content.get_ref<std::string&>();
}

void reshape_content(Json& message, const MessageSupport& support, const std::string& place) {
  const bool has_calls = message.contains("tool_calls");
  if (has_calls && !message.contains("content") && support.missing_content) return;
  Json& content = message["content"];
  if (content.is_array()) {
    check_parts(content, place);
    if (support.roles_with_parts.contains(string_at(message, "role"))) return;
  } else if (content.is_null()) {
    if (has_calls && support.null_content) return;
  } else if (!content.is_string()) {
    if (message["role"] == "tool") return;  // a result may be any JSON, and is the template's to print
    throw Error("{}.content must be a string or a list of parts", place);
  }
  flatten_content(message);
}

void reshape_arguments(Json& arguments, const MessageSupport& support, const std::string& place) {
  if (arguments.is_object() && support.string_arguments && !support.object_arguments)
    arguments = arguments.dump();
  if (!arguments.is_string() || !support.object_arguments) return;
  const std::string& text = arguments.get_ref<const std::string&>();
  try {
    Json parsed = text.find_first_not_of(" \t\r\n") == text.npos ? Json::object() : parse_json(text, place);
    if (!parsed.is_object()) throw Error("{} must be a JSON object", place);
    arguments = std::move(parsed);
  } catch (const Error&) {
    if (!support.string_arguments) throw;  // else the template shows the model what it wrote
  }
}

void reshape_tool_calls(Json& calls, const MessageSupport& support, const std::string& place) {
  if (!calls.is_array()) throw Error("{}.tool_calls must be a list", place);
  for (size_t i = 0; i < calls.size(); ++i) {
    const std::string call_place = fmt::format("{}.tool_calls[{}]", place, i);
    Json& function = calls[i].contains("function") ? calls[i]["function"] : calls[i];
    if (!has_string(function, "name")) throw Error("{} must name a function", call_place);
    if (!function.contains("arguments")) continue;
    if (function["arguments"].is_null()) function["arguments"] = Json::object();
    reshape_arguments(function["arguments"], support, call_place + ".function.arguments");
  }
}

Json reshape_message(const Json& given, const MessageSupport& support, const std::string& place) {
  if (!has_string(given, "role")) throw Error("{} must be an object with a \"role\" string", place);
  Json message = without_unused_fields(given);
  if (message["role"] == "developer" && !support.developer_role) message["role"] = "system";
  reshape_content(message, support, place);
  if (message.contains("tool_calls")) reshape_tool_calls(message["tool_calls"], support, place);
  // Clients and templates each use one name or the other.
  for (const auto& [from, to] :
       {std::pair("reasoning", "reasoning_content"), {"reasoning_content", "reasoning"}}) {
    if (has_string(given, from) && !message.contains(to)) message[to] = given[from];
  }
  return message;
}

bool is_instruction(const Json& message) {
  return message["role"] == "system" || message["role"] == "developer";
}

void merge(Json& into, Json& message) {
  if (Json& content = into["content"]; !content.is_string() && !content.is_array()) content = content.dump();
  flatten_content(into).append(kBetweenMessages).append(flatten_content(message));
}

Json place_instructions(std::vector<Json> messages, const MessageSupport& support) {
  const bool may_be_late = std::ranges::count_if(messages, is_instruction) == 1
                               ? support.sole_late_system_message
                               : support.late_system_messages;
  Json result = Json::array();
  bool at_start = true;
  bool follows_instruction = false;  // which became a user's message
  for (Json& message : messages) {
    at_start = at_start && is_instruction(message);
    // A late instruction keeps its place, so that the prompt before it stays the same.
    const bool is_moved = !at_start && is_instruction(message) && !may_be_late;
    bool joins_previous = at_start && !result.empty() && !support.several_system_messages;
    if (is_moved) {
      message["role"] = "user";
      flatten_content(message);
      // A user's turn there would end the round of tool calls, and templates then drop its reasoning.
      joins_previous = result.back()["role"] == "tool";
    }
    if ((is_moved || follows_instruction) && !support.consecutive_user_messages) {
      joins_previous = joins_previous || (message["role"] == "user" && result.back()["role"] == "user");
    }
    follows_instruction = is_moved;
    if (joins_previous) {
      merge(result.back(), message);
    } else {
      result.push_back(std::move(message));
    }
  }
  return result;
}

}  // namespace

Json reshape_messages(const Json& messages, const MessageSupport& support) {
  if (!messages.is_array() || messages.empty())
    throw Error("messages must be a list of at least one message");
  std::vector<Json> reshaped;
  reshaped.reserve(messages.size());
  for (const Json& message : messages) {
    reshaped.push_back(reshape_message(message, support, fmt::format("messages[{}]", reshaped.size())));
  }
  return place_instructions(std::move(reshaped), support);
}

}  // namespace krait
