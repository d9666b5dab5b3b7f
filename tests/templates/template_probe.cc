// Lets the Python tests render templates: one JSON request a line in, one answer a line out.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/chat_template.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"

namespace krait {
namespace {

const Json* member(const Json& request, const char* name) {
  return request.contains(name) ? &request[name] : nullptr;
}

Prompt render_bare(const Json& request) {
  const jinja::Template bare(request["jinja"].get<std::string>(), "test");
  const jinja::Text text =
      bare.render(jinja::from_request(request["variables"]).dict(), request.value("steps", jinja::kMaxSteps));
  return {std::string(text.view()), text.quoted()};
}

// A request that names no template uses that of the one before.
Prompt render_chat(const Json& request, std::optional<ChatTemplate>& chat) {
  if (request.contains("source")) {
    chat.reset();
    chat.emplace(request["source"].get<std::string>(), request["special_tokens"].get<SpecialTokens>());
  } else if (request.contains("folder")) {
    chat = ChatTemplate::from_checkpoint(request["folder"].get<std::string>(), request.value("override", ""));
  }
  if (!chat) throw Error("no template");
  return chat->render({member(request, "messages"), member(request, "tools"), member(request, "variables"),
                       request.value("add_generation_prompt", true),
                       request.value("continue_final_message", false)});
}

Json answer(const Json& request, std::optional<ChatTemplate>& chat) try {
  const Prompt prompt = request.contains("jinja") ? render_bare(request) : render_chat(request, chat);
  Json quoted = Json::array();
  for (const ByteRange& range : prompt.quoted) quoted.push_back({range.begin, range.end});
  return {{"text", prompt.text}, {"quoted", quoted}};
} catch (const Error& error) {
  return {{"error", error.what()}};
}

}  // namespace
}  // namespace krait

int main() try {
  std::ios::sync_with_stdio(false);
  std::optional<krait::ChatTemplate> chat;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << krait::answer(krait::parse_json(line, "the request"), chat) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
