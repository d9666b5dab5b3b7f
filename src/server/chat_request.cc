#include "server/chat_request.h"

#include <algorithm>

#include "server/chat_grammar.h"
#include "server/chat_landmarks.h"
#include "server/request_fields.h"

namespace krait {
namespace {

constexpr size_t kMaxMessages = 65536;
constexpr const char* kEffort = "reasoning_effort";

// The messages are checked when they are rendered. Until then, any member may be missing or of another type.
Json* member(Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

std::string* text_at(Json* object, const char* key) {
  Json* value = object == nullptr ? nullptr : member(*object, key);
  return value == nullptr ? nullptr : value->get_ptr<std::string*>();
}

bool has_role(Json& message, std::string_view role) {
  const std::string* own = text_at(&message, "role");
  return own != nullptr && *own == role;
}

// An image that the user is asking about cannot be passed over. One further back must not end the
// conversation.
void replace_media(Json& content, bool is_newest_question) {
  for (Json& part : content) {
    const std::string* type = text_at(&part, "type");
    if (type == nullptr || *type == "text" || *type == "input_text" || *type == "output_text") continue;
    if (const std::string* refusal = text_at(&part, "refusal")) {
      part = {{"type", "text"}, {"text", *refusal}};
      continue;
    }
    const std::string kind = type->contains("image") ? "image" : type->substr(0, 60);
    if (is_newest_question)
      throw Error("the newest user message has a part of type {:?}; only text is supported", kind);
    part = {{"type", "text"}, {"text", fmt::format("[{} omitted: this model reads only text]", kind)}};
  }
}

void join_paragraphs(Json& content) {
  std::string joined;
  for (Json& part : content) {
    const std::string* text = text_at(&part, "text");
    if (text == nullptr) throw Error(R"(a part of a message needs a "type" and a "text" string)");
    joined.append(joined.empty() ? "" : "\n\n").append(*text);
  }
  content = std::move(joined);
}

// Claude Code starts its instructions with "x-anthropic-billing-header: name=value; ...", and one of the
// values is new in each request. Nothing after it could be reused.
void drop_billing_header(Json& content) {
  constexpr std::string_view kHeader = "x-anthropic-billing-header:";
  const bool has_parts = content.is_array() && !content.empty();
  std::string* text = has_parts ? text_at(&content[0], "text") : content.get_ptr<std::string*>();
  if (text == nullptr || !text->starts_with(kHeader)) return;
  size_t end = kHeader.size();
  for (;;) {
    const size_t begin = std::min(text->find_first_not_of("; ", end), text->size());
    end = std::min(text->find_first_of("; \r\n", begin), text->size());
    if (text->find('=', begin) < end) continue;
    end = begin;
    break;
  }
  text->erase(0, text->find_first_not_of(" \r\n", end));
  if (has_parts && text->empty()) content.erase(0);
}

// A call that was cut off comes back in the history, and most templates take only an object.
Json read_arguments(Json& function) {
  const std::string* text = text_at(&function, "arguments");
  if (text == nullptr) return function.value("arguments", Json::object());
  try {
    return text->empty() ? Json::object() : parse_json(*text, "arguments");
  } catch (const Error&) {
    return function["arguments"] = {{"incomplete_arguments", *text}};
  }
}

// For a template that would drop a message's calls, and leave the model with results of nothing.
void append_text(Json& content, const std::string& text) {
  if (content.is_array()) return content.push_back({{"type", "text"}, {"text", text}});
  if (content.is_null()) content = "";
  if (auto* own = content.get_ptr<std::string*>()) *own += (own->empty() ? "" : "\n") + text;
}

void mend_calls(Json& messages, const ReplyFormat& format) {
  const CallFormat::Ids ids = format.calls == nullptr ? CallFormat::Ids::kAny : format.calls->ids;
  std::map<std::string, std::string> new_ids;
  size_t count = 0;
  for (Json& message : messages) {
    if (std::string* id = text_at(&message, "tool_call_id"); id != nullptr && new_ids.contains(*id))
      *id = new_ids[*id];
    Json* calls = member(message, "tool_calls");
    if (calls == nullptr || !calls->is_array()) continue;
    std::string written;
    for (Json& call : *calls) {
      Json* function = member(call, "function");
      if (text_at(function, "name") == nullptr) continue;
      const Json arguments = read_arguments(*function);
      const std::string& name = *text_at(function, "name");
      if (format.calls != nullptr && !format.template_shows_calls)
        written += (written.empty() ? "" : "\n") + format.calls->write_call(name, arguments);
      if (std::string* id = text_at(&call, "id"); id != nullptr && ids != CallFormat::Ids::kAny) {
        std::string& new_id = new_ids[*id];
        new_id = ids == CallFormat::Ids::kNineCharacters ? fmt::format("{:09}", count)
                                                         : fmt::format("functions.{}:{}", name, count);
        *id = new_id;
      }
      ++count;
    }
    if (!written.empty()) append_text(message["content"], written);
  }
}

void mend_contents(ChatRequest& chat, const ServiceOptions& options) {
  bool is_past = false;  // a later message is the user's or the assistant's
  for (auto message = chat.messages.rbegin(); message != chat.messages.rend(); ++message) {
    const bool is_user = has_role(*message, "user");
    if (Json* content = member(*message, "content")) {
      if (content->is_array()) replace_media(*content, is_user && !is_past);
      if (!options.keeps_billing_header && (has_role(*message, "system") || has_role(*message, "developer")))
        drop_billing_header(*content);
      if (content->is_array() && chat.is_adapted) join_paragraphs(*content);
    }
    is_past = is_past || is_user || has_role(*message, "assistant");
  }
}

Prompt render(const ChatTemplate& chat_template, const ChatInput& input, ChatRequest& chat) {
  try {
    return chat_template.render(input);
  } catch (const Error&) {
    if (!chat.is_adapted || chat.variables.erase(kEffort) == 0) throw;
    return chat_template.render(input);
  }
}

}  // namespace

ChatRequest::ChatRequest(const Service& service, const Field& body)
    : request{.sampling = read_sampling(body, service.options.default_sampling),
              .cache_salt = read_cache_salt(body["cache_salt"], body["extra_key"])},
      format(body) {
  const Field given = body["chat_template_kwargs"];
  if (given && !given.json()->is_object()) given.reject("an object");
  variables = given ? *given.json() : Json::object();
}

void ChatRequest::set_thinking(bool is_on) {
  if (variables.contains("enable_thinking") || variables.contains("thinking")) return;
  variables["enable_thinking"] = is_on;
  variables["thinking"] = is_on;  // DeepSeek's name for it
}

void ChatRequest::set_effort(const Field& effort) {
  if (!effort) return;
  variables.emplace(kEffort, effort.as<std::string>());
  if (effort.as<std::string>() == "none") set_thinking(false);
}

PreparedChat prepare_chat(const Service& service, ChatRequest chat) {
  const ServiceOptions& options = service.options;
  if (!options.chat_template) {
    throw Error("this model has no chat template: use /v1/completions, or serve it with --chat-template");
  }
  const ReplyFormat& format = options.reply_format;
  mend_contents(chat, options);
  mend_calls(chat.messages, format);
  const bool has_tools = !chat.tools.definitions().empty() && chat.tools.choice != ChatTools::Choice::kNone;
  const ChatInput input{.messages = &chat.messages,
                        .tools = has_tools ? &chat.tools.definitions() : nullptr,
                        .variables = &chat.variables,
                        .add_generation_prompt = chat.add_generation_prompt,
                        .continue_final_message = chat.continue_final_message};
  const Prompt prompt = render(*options.chat_template, input, chat);

  auto setting = std::make_shared<ChatSetting>();
  ReplyRules& rules = setting->rules;
  rules.format = format;
  rules.starts_in_reasoning = format.starts_in_reasoning(prompt.text);
  rules.keeps_first_call_only = !chat.tools.allows_several_calls;
  for (const auto& [name, tool] : chat.tools.by_function_name()) {
    if (has_tools) rules.tools[name] = tool.schema;
    setting->identities[name] = tool.identity;
  }
  constrain_chat(service, prompt.text, chat);

  const Engine& engine = service.engine;
  Request& request = chat.request;
  request.prompt = engine.tokenizer().encode(prompt);
  if (engine.takes_snapshots() && std::ssize(request.prompt) <= engine.limits().context_length)
    request.landmarks =
        find_chat_landmarks(*options.chat_template, engine.tokenizer(), input, request.prompt);
  ReplyFormat heeded = format;
  if (!has_tools) heeded.calls = nullptr;
  for (const std::string_view mark : heeded.marks())
    request.sampling.shown_tokens.push_back(engine.tokenizer().find_token(mark));
  return {std::move(request), std::move(setting)};
}

void check_message_count(const Field& messages) {
  if (messages.size() == 0 || messages.size() > kMaxMessages) {
    messages.reject(fmt::format("a list of 1 to {} messages", kMaxMessages));
  }
}

void check_one_choice(const ChatRequest& chat) {
  if (chat.request.sampling.choices != 1) throw Error("n must be 1 on this route");
}

}  // namespace krait
