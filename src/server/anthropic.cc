#include "server/chat_request.h"
#include "server/request_fields.h"
#include "server/responses.h"
#include "server/routes.h"

namespace krait {
namespace {

using enum ReplyPart::Kind;

class MessageReply final : public Reply {
 public:
  MessageReply(const Service& service, const Field& body, const PreparedChat& chat)
      : service_(service),
        id_(read_request_id(body["rid"], "msg_")),
        prompt_tokens_(chat.request.prompt.size()),
        max_tokens_(chat.request.sampling.max_new_tokens),
        output_(chat.setting) {}

  std::string id(size_t /*index*/) const override { return id_; }

  Json whole(std::span<const Output> outputs) override {
    output_.read({outputs[0]});
    Json reply = empty_message();
    for (const ChatBlock& block : output_.blocks()) reply["content"].push_back(content_block(block, true));
    reply.update(ending(outputs[0]));
    reply["usage"] = usage(outputs[0]);
    return reply;
  }

  void begin_stream(Events& events) override {
    events.add_typed({{"type", "message_start"}, {"message", empty_message()}});
  }

  void keep_alive(Events& events) override { events.add_typed({{"type", "ping"}}); }

  void stream_piece(const Piece& piece, Events& events) override {
    using enum ChatOutput::Change::Kind;
    for (const ChatOutput::Change& change : output_.read(piece)) {
      const ChatBlock& block = output_.blocks()[change.block];
      const auto send = [&](const char* type, const char* key, std::string_view text) {
        events.add_typed({{"type", "content_block_delta"},
                          {"index", change.block},
                          {"delta", {{"type", type}, {key, text}}}});
      };
      if (change.kind == kOpened) {
        events.add_typed({{"type", "content_block_start"},
                          {"index", change.block},
                          {"content_block", content_block(block, false)}});
      } else if (change.kind == kClosed) {
        if (block.kind == kReasoning) send("signature_delta", "signature", block.id);
        events.add_typed({{"type", "content_block_stop"}, {"index", change.block}});
      } else if (block.kind == kCall) {
        send("input_json_delta", "partial_json", change.text);
      } else if (block.kind == kReasoning) {
        send("thinking_delta", "thinking", change.text);
      } else {
        send("text_delta", "text", change.text);
      }
    }
  }

  void end_stream(std::span<const Output> outputs, Events& events) override {
    events.add_typed(
        {{"type", "message_delta"}, {"delta", ending(outputs[0])}, {"usage", usage(outputs[0])}});
    events.add_typed({{"type", "message_stop"}});
  }

  void fail_stream(const Failure& failure, Events& events) override {
    events.add_typed(anthropic_error(failure));
  }

 private:
  // Some clients drop reasoning that has no signature. Krait checks none.
  static Json content_block(const ChatBlock& block, bool is_filled) {
    const std::string text = is_filled ? block.text : "";
    if (block.kind == kContent) return {{"type", "text"}, {"text", text}};
    if (block.kind == kReasoning)
      return {{"type", "thinking"}, {"thinking", text}, {"signature", is_filled ? block.id : ""}};
    return {{"type", "tool_use"},
            {"id", "toolu_" + block.id},
            {"name", block.tool.name},
            {"input", is_filled && block.is_whole ? parse_json(text, "a call") : Json::object()}};
  }

  Json empty_message() const {
    return {{"id", id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", service_.options.model_name},
            {"content", Json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", usage({})}};
  }

  Json ending(const Output& output) const {
    throw_if_aborted(output);
    const char* reason = "end_turn";
    Json sequence;
    if (output_.awaits_tools(output)) {
      reason = "tool_use";
    } else if (output.finish.reason == Finish::Reason::kStopString) {
      reason = "stop_sequence";
      sequence = output.finish.detail;
    } else if (output.finish.reason == Finish::Reason::kLength) {
      reason = std::ssize(output.tokens) < max_tokens_ ? "model_context_window_exceeded" : "max_tokens";
    }
    return {{"stop_reason", reason}, {"stop_sequence", std::move(sequence)}};
  }

  // Here the cached tokens are no part of the input tokens.
  Json usage(const Output& output) const {
    return {{"input_tokens", prompt_tokens_ - output.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", output.cached_tokens},
            {"output_tokens", output.tokens.size()}};
  }

  const Service& service_;
  std::string id_;
  size_t prompt_tokens_;
  int max_tokens_;
  ChatOutput output_;
};

Json text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

void add_parts(const Field& content, Json& parts);

void add_part(const Field& block, Json& parts) {
  const auto type = block["type"].as<std::string>();
  const Field source = block["source"];
  if (type == "text") {
    parts.push_back(text_part(block["text"].as<std::string>()));
  } else if (type == "tool_reference") {
    parts.push_back(text_part(block["tool_name"].as<std::string>()));
  } else if (type == "search_result") {
    add_parts(block["title"], parts);
    add_parts(source, parts);
    add_parts(block["content"], parts);
  } else if (const auto kind = type == "document" ? source["type"].as<std::string>() : "";
             kind == "text" || kind == "content") {
    add_parts(block["title"], parts);
    add_parts(source[kind == "text" ? "data" : "content"], parts);
  } else {
    parts.push_back({{"type", type}});
  }
}

void add_parts(const Field& content, Json& parts) {
  if (content.is_text()) return parts.push_back(text_part(content.as<std::string>()));
  for (size_t i = 0; i < content.size(); ++i) add_part(content.item(i), parts);
}

Json message_of(const std::string& role, const Field& content) {
  Json message = {{"role", role}, {"content", Json::array()}};
  add_parts(content, message["content"]);
  return message;
}

Json tool_result(const Field& block) {
  Json message = message_of("tool", block["content"]);
  Json& parts = message["content"];
  if (block["is_error"].value_or(false)) parts.insert(parts.begin(), text_part("Error:"));
  message["tool_call_id"] = block["tool_use_id"].as<std::string>();
  return message;
}

// The assistant's other blocks are the provider's own: hidden reasoning and hosted tools.
void add_assistant_block(const Field& block, const std::string& type, Json& message) {
  if (type == "text") {
    add_part(block, message["content"]);
  } else if (type == "thinking") {
    message.emplace("reasoning_content", "").first->get_ref<std::string&>() +=
        block["thinking"].as<std::string>();
  } else if (type == "tool_use") {
    const Field input = block["input"];
    if (!input || !input.json()->is_object()) input.reject("an object");
    message["tool_calls"].push_back(
        function_call(block["id"], block["name"].as<std::string>(), *input.json()));
  }
}

// Tool results become messages of their own, before the rest of the user's.
void add_message(const Field& given, Json& messages) {
  const auto role = given["role"].as<std::string>();
  if (role != "user" && role != "assistant" && role != "system")
    given["role"].reject(R"("user" or "assistant")");
  const Field content = given["content"];
  if (content.is_text()) return messages.push_back(message_of(role, content));
  if (!content.is_list()) content.reject("a string or a list of blocks");
  Json message = {{"role", role}, {"content", Json::array()}};
  const size_t size_before = messages.size();
  for (size_t i = 0; i < content.size(); ++i) {
    const Field block = content.item(i);
    const auto type = block["type"].as<std::string>();
    if (role == "assistant") {
      add_assistant_block(block, type, message);
    } else if (type == "tool_result") {
      messages.push_back(tool_result(block));
    } else {
      add_part(block, message["content"]);
    }
  }
  if (messages.size() == size_before || !message["content"].empty()) messages.push_back(std::move(message));
}

void read_tools(const Field& body, ChatTools& tools) {
  for (size_t i = 0; i < body["tools"].size(); ++i) {
    const Field tool = body["tools"].item(i);
    if (tool["type"].value_or<std::string>("custom") != "custom") {
      ChatTools::skip(tool);
      continue;
    }
    tools.add_function({tool["name"].as<std::string>()}, tool["description"].value_or<std::string>(""),
                       tool["input_schema"], tool["strict"].value_or(false));
  }
  const Field choice = body["tool_choice"];
  tools.allows_several_calls = !choice["disable_parallel_tool_use"].value_or(false);
  const auto type = choice["type"].value_or<std::string>("auto");
  if (type == "auto") return;
  if (type != "none" && type != "any" && type != "tool")
    choice["type"].reject(R"("auto", "none", "any" or "tool")");
  tools.choice = type == "none" ? ChatTools::Choice::kNone : ChatTools::Choice::kRequired;
  if (type == "tool") tools.required_name = choice["name"].as<std::string>();
}

PreparedChat read_request(const Service& service, const Field& body) {
  ChatRequest chat(service, body);
  check_one_choice(chat);
  chat.is_adapted = true;
  chat.format.read_typed(body["output_format"]);
  chat.format.read_typed(body["output_config"]["format"]);
  body["stop_sequences"].read(chat.request.sampling.stop_strings);
  chat.set_thinking(body["thinking"]["type"].value_or<std::string>("disabled") != "disabled");
  chat.set_effort(body["output_config"]["effort"]);
  read_tools(body, chat.tools);

  const Field messages = body["messages"];
  check_message_count(messages);
  if (!body["system"].is_blank()) chat.messages.push_back(message_of("system", body["system"]));
  for (size_t i = 0; i < messages.size(); ++i) add_message(messages.item(i), chat.messages);
  const Json& last = chat.messages.back();
  chat.continue_final_message = last["role"] == "assistant" && !last.contains("tool_calls");
  return prepare_chat(service, std::move(chat));
}

}  // namespace

HttpResponse create_message(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  PreparedChat chat = read_request(service, body);
  auto reply = std::make_shared<MessageReply>(service, body, chat);
  const size_t length = chat.request.prompt.size();
  try {
    return run_and_reply(service, http, {std::move(chat.request)}, body["stream"].value_or(false),
                         std::move(reply));
  } catch (const ContextOverflow&) {
    throw Error("prompt is too long: {} tokens > {} maximum", length,
                service.engine.limits().context_length - 1);
  }
}

HttpResponse count_message_tokens(Service& service, const HttpRequest& http) {
  return json_response({{"input_tokens", read_request(service, Field(http.body)).request.prompt.size()}});
}

}  // namespace krait
