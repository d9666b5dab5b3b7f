#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/json.h"

namespace krait {

// The forms of message that a template shows to the model. It fails on the others, drops their text or
// prints them as Python would.
struct MessageSupport {
  bool developer_role = false;
  bool several_system_messages = false;  // at the start
  bool late_system_messages = false;
  bool sole_late_system_message = false;  // in a conversation that has no other
  bool consecutive_user_messages = false;
  bool null_content = false;     // beside tool calls
  bool missing_content = false;  // beside tool calls
  bool object_arguments = false;
  bool string_arguments = false;
  std::set<std::string> roles_with_parts;  // whose content may be a list of text parts
};

// Renders messages and tools, or gives nothing if the template fails.
using TrialRenderer = std::function<std::optional<std::string>(const Json& messages, const Json& tools)>;

// Tries a short conversation of each form.
MessageSupport find_message_support(const TrialRenderer& render);

// Turns messages as OpenAI clients send them into forms that the template supports, and leaves those that
// it does support as they are. An Error names the message and the field that is malformed.
Json reshape_messages(const Json& messages, const MessageSupport& support);

}  // namespace krait
