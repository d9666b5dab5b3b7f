#include <ctime>

#include "server/chat_request.h"
#include "server/request_fields.h"
#include "server/responses.h"
#include "server/routes.h"

namespace krait {
namespace {

using enum ReplyPart::Kind;

// How one kind of block is spelled.
struct Spelling {
  const char* item_type;
  const char* id_prefix;
  const char* text_events;  // less ".delta" or ".done"
  const char* text_key;
  const char* part_type = nullptr;  // calls have no parts
};

Spelling spelling_of(const ChatBlock& block) {
  if (block.kind == kContent) return {"message", "msg_", "response.output_text", "text", "output_text"};
  if (block.kind == kReasoning)
    return {"reasoning", "rs_", "response.reasoning_text", "text", "reasoning_text"};
  if (block.tool.is_custom) return {"custom_tool_call", "ctc_", "response.custom_tool_call_input", "input"};
  return {"function_call", "fc_", "response.function_call_arguments", "arguments"};
}

Json part_of(const ChatBlock& block, std::string_view text) {
  Json part = {{"type", spelling_of(block).part_type}, {"text", text}};
  if (block.kind == kContent) part["annotations"] = Json::array();
  return part;
}

Json item_of(const ChatBlock& block, bool is_filled) {
  const Spelling spelling = spelling_of(block);
  const char* end_status = block.is_whole ? "completed" : "incomplete";
  Json item = {{"id", spelling.id_prefix + block.id},
               {"type", spelling.item_type},
               {"status", is_filled && block.is_closed ? end_status : "in_progress"}};
  if (block.kind == kCall) {
    item["call_id"] = "call_" + block.id;
    item["name"] = block.tool.name;
    if (!block.tool.space.empty()) item["namespace"] = block.tool.space;
    item[spelling.text_key] = is_filled ? block.text : "";
    return item;
  }
  item["content"] = is_filled ? Json::array({part_of(block, block.text)}) : Json::array();
  if (block.kind == kContent) item["role"] = "assistant";
  if (block.kind == kReasoning) item["summary"] = Json::array();
  return item;
}

class ResponseReply final : public Reply {
 public:
  ResponseReply(const Service& service, const Field& body, const PreparedChat& chat)
      : prompt_tokens_(chat.request.prompt.size()), output_(chat.setting) {
    const SamplingFilter& filter = chat.request.sampling.filter;
    constants_ = {{"id", read_request_id(body["rid"], "resp_")},
                  {"object", "response"},
                  {"created_at", std::time(nullptr)},
                  {"model", service.options.model_name},
                  {"store", false},
                  {"error", nullptr},
                  {"incomplete_details", nullptr},
                  {"usage", nullptr}};
    const Json echoed = {{"instructions", nullptr},
                         {"max_output_tokens", nullptr},
                         {"metadata", Json::object()},
                         {"temperature", filter.temperature},
                         {"top_p", filter.top_p},
                         {"tools", Json::array()},
                         {"tool_choice", "auto"},
                         {"parallel_tool_calls", true},
                         {"text", {{"format", {{"type", "text"}}}}}};
    for (const auto& [key, fallback] : echoed.items())
      constants_[key] = body[key] ? *body[key].json() : fallback;
  }

  std::string id(size_t /*index*/) const override { return constants_["id"].get<std::string>(); }

  Json whole(std::span<const Output> outputs) override {
    output_.read({outputs[0]});
    return finished(outputs[0]);
  }

  void begin_stream(Events& events) override {
    send("response.created", {{"response", response("in_progress")}}, events);
    keep_alive(events);
  }

  // An event, since clients time out between events and not between bytes.
  void keep_alive(Events& events) override {
    send("response.in_progress", {{"response", response("in_progress")}}, events);
  }

  void stream_piece(const Piece& piece, Events& events) override {
    for (const ChatOutput::Change& change : output_.read(piece)) send_change(change, events);
  }

  void end_stream(std::span<const Output> outputs, Events& events) override {
    const Json last = finished(outputs[0]);
    send("response." + last["status"].get<std::string>(), {{"response", last}}, events);
  }

  void fail_stream(const Failure& failure, Events& events) override {
    Json last = response("failed");
    last["error"] = {{"code", failure.code.empty() ? "server_error" : failure.code},
                     {"message", failure.message}};
    send("response.failed", {{"response", std::move(last)}}, events);
  }

 private:
  void send(const std::string& type, const Json& members, Events& events) {
    Json event = {{"type", type}, {"sequence_number", events_sent_++}};
    event.update(members);
    events.add_typed(event);
  }

  void send_change(const ChatOutput::Change& change, Events& events) {
    using enum ChatOutput::Change::Kind;
    const ChatBlock& block = output_.blocks()[change.block];
    const Spelling spelling = spelling_of(block);
    const bool has_part = block.kind != kCall;
    const auto send_within = [&](const std::string& type, const char* key, Json value) {
      Json members = {{"item_id", spelling.id_prefix + block.id}, {"output_index", change.block}};
      if (has_part) members["content_index"] = 0;
      if (type.starts_with("response.output_text")) members["logprobs"] = Json::array();
      if (type == "response.function_call_arguments.done") members["name"] = block.tool.name;
      members[key] = std::move(value);
      send(type, members, events);
    };
    const std::string text_events = spelling.text_events;
    if (change.kind == kOpened) {
      send("response.output_item.added", {{"output_index", change.block}, {"item", item_of(block, false)}},
           events);
      if (has_part) send_within("response.content_part.added", "part", part_of(block, ""));
    } else if (change.kind == kGrown) {
      send_within(text_events + ".delta", "delta", change.text);
    } else {
      send_within(text_events + ".done", spelling.text_key, block.text);
      if (has_part) send_within("response.content_part.done", "part", part_of(block, block.text));
      send("response.output_item.done", {{"output_index", change.block}, {"item", item_of(block, true)}},
           events);
    }
  }

  Json response(const char* status) const {
    Json response = constants_;
    response["status"] = status;
    Json& items = response["output"] = Json::array();
    for (const ChatBlock& block : output_.blocks()) items.push_back(item_of(block, true));
    return response;
  }

  Json finished(const Output& output) const {
    throw_if_aborted(output);
    const bool is_cut = output.finish.reason == Finish::Reason::kLength;
    Json last = response(is_cut ? "incomplete" : "completed");
    if (is_cut) last["incomplete_details"] = {{"reason", "max_output_tokens"}};
    last["usage"] = {{"input_tokens", prompt_tokens_},
                     {"input_tokens_details", {{"cached_tokens", output.cached_tokens}}},
                     {"output_tokens", output.tokens.size()},
                     {"output_tokens_details", {{"reasoning_tokens", output_.reasoning_tokens()}}},
                     {"total_tokens", prompt_tokens_ + output.tokens.size()}};
    return last;
  }

  Json constants_;  // the members of the response that never change, and defaults for the others
  size_t prompt_tokens_;
  ChatOutput output_;
  size_t events_sent_ = 0;
};

Json read_content(const Field& content) {
  if (!content.is_list()) return content.as<std::string>();
  return *content.json();
}

std::string joined_texts(const Field& parts) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += parts.item(i)["text"].as<std::string>();
  return text;
}

// An assistant's turn comes as several items, and is one message to a template. The item joins the last
// message unless that has one of the `excluded` members.
Json& assistant_message(Json& messages, std::initializer_list<const char*> excluded) {
  const bool joins =
      !messages.empty() && messages.back()["role"] == "assistant" &&
      std::ranges::none_of(excluded, [&](const char* key) { return messages.back().contains(key); });
  return joins ? messages.back() : messages.emplace_back(Json{{"role", "assistant"}});
}

void add_item(const Field& item, ChatRequest& chat) {
  Json& messages = chat.messages;
  const auto type = item["type"].value_or<std::string>("message");
  if (type == "message") {
    const auto role = item["role"].as<std::string>();
    Json& message = role == "assistant" ? assistant_message(messages, {"content"})
                                        : messages.emplace_back(Json{{"role", role}});
    message["content"] = read_content(item["content"]);
  } else if (type == "reasoning") {
    const std::string text = joined_texts(item[item["content"].is_blank() ? "summary" : "content"]);
    if (!text.empty())
      assistant_message(messages, {"reasoning_content", "content", "tool_calls"})["reasoning_content"] = text;
  } else if (type == "function_call" || type == "custom_tool_call") {
    const ToolIdentity tool{item["name"].as<std::string>(), item["namespace"].value_or<std::string>("")};
    Json arguments =
        type == "function_call" ? Json(item["arguments"].as<std::string>()) : custom_arguments(item["input"]);
    assistant_message(messages, {})["tool_calls"].push_back(
        function_call(item["call_id"], tool.function_name(), std::move(arguments)));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", item["call_id"].as<std::string>()},
                        {"content", read_content(item["output"])}});
  } else if (type == "item_reference" || type == "compaction") {
    throw Error("{} is of type {}, and Krait keeps nothing that it could refer to", item.name(), type);
  } else if (!type.ends_with("_call") && !type.ends_with("_output") && !type.starts_with("mcp_")) {
    item["type"].reject("a message, reasoning, a tool call or its output");  // those of hosted tools pass
  }
}

ChatRequest read_response_request(const Service& service, const Field& body) {
  ChatRequest chat(service, body);
  check_one_choice(chat);
  chat.is_adapted = true;
  for (const char* name : {"previous_response_id", "conversation", "prompt", "background"}) {
    if (!body[name].is_blank())
      throw Error("{} is not supported: Krait stores nothing, so send the whole conversation as input", name);
  }
  if (body["top_logprobs"].value_or(0) != 0) throw Error("top_logprobs is not supported on this route");
  chat.format.read_typed(body["text"]["format"]);
  body["max_output_tokens"].read(chat.request.sampling.max_new_tokens);
  chat.set_effort(body["reasoning"]["effort"]);
  chat.tools.add_openai_tools(body["tools"]);
  chat.tools.read_openai_choice(body);

  if (const Field instructions = body["instructions"]; !instructions.is_blank())
    chat.messages.push_back({{"role", "system"}, {"content", instructions.as<std::string>()}});
  const Field input = body["input"];
  if (input.is_text()) {
    chat.messages.push_back({{"role", "user"}, {"content", input.as<std::string>()}});
    return chat;
  }
  check_message_count(input);
  for (size_t i = 0; i < input.size(); ++i) add_item(input.item(i), chat);
  return chat;
}

}  // namespace

HttpResponse create_response(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  PreparedChat chat = prepare_chat(service, read_response_request(service, body));
  const auto reply = std::make_shared<ResponseReply>(service, body, chat);
  const bool stream = body["stream"].value_or(false);
  try {
    return run_and_reply(service, http, {std::move(chat.request)}, stream, reply);
  } catch (const ContextOverflow& error) {
    const ContextOverflow reworded("Your input exceeds the context window of this model. {}", error.what());
    if (!stream) throw ContextOverflow(reworded);
    // Codex knows an overflow only as an event.
    return failed_stream(reply, failure_of(reworded));
  }
}

}  // namespace krait
