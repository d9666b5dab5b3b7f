#pragma once

#include "server/chat_request.h"

namespace krait {

// Keeps the reply to the chat's output format, tool choice and strict tools, if it has any of them. `prompt`
// is the rendered text.
void constrain_chat(const Service& service, std::string_view prompt, ChatRequest& chat);

}  // namespace krait
