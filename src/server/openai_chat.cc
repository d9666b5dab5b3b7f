#include "server/chat_request.h"
#include "server/openai.h"
#include "server/routes.h"

namespace krait {
namespace {

using enum ReplyPart::Kind;

const char* text_key(const ChatBlock& block) {
  return block.kind == kContent ? "content" : "reasoning_content";
}

// Without its `head`, what a streamed call has grown by.
Json tool_call(const ChatBlock& block, std::string_view text, bool head) {
  const char* type = block.tool.is_custom ? "custom" : "function";
  Json call = Json::object();
  if (head)
    call = {{"id", "call_" + block.id}, {"type", type}, {type, {{"name", block.tool.function_name()}}}};
  call[type][block.tool.is_custom ? "input" : "arguments"] = text;
  return call;
}

class ChatReply final : public OpenAiReply {
 public:
  ChatReply(const Service& service, const Field& body, const PreparedChat& chat)
      : OpenAiReply({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, service, body,
                    {&chat.request, 1}),
        has_logprobs_(chat.request.logprobs.has_value()) {
    for (int i = 0; i < chat.request.sampling.choices; ++i) choices_.push_back({ChatOutput(chat.setting)});
  }

  // As OpenAI does, the role and the finish reason each have a chunk of their own.
  void stream_piece(const Piece& piece, Events& events) override {
    const auto send = [&](Json delta, Json scores) {
      send_chunk(piece, choice(piece, "delta", std::move(delta), std::move(scores), false), events);
    };
    if (piece.is_first()) send({{"role", "assistant"}, {"content", ""}}, nullptr);
    Json scores = logprobs(piece);
    Choice& own = choices_[piece.index];
    for (const auto& [kind, index, text] : own.output.read(piece)) {
      const ChatBlock& block = own.output.blocks()[index];
      const bool opens = kind == ChatOutput::Change::Kind::kOpened;
      if (block.kind == kCall && (opens || !text.empty())) {
        Json call = tool_call(block, text, opens);
        own.calls += opens ? 1 : 0;
        call["index"] = own.calls - 1;
        send({{"tool_calls", Json::array({std::move(call)})}}, std::exchange(scores, nullptr));
      } else if (!text.empty()) {
        send({{text_key(block), text}}, std::exchange(scores, nullptr));
      }
    }
    if (!scores.is_null()) send({{"content", ""}}, std::move(scores));
    if (piece.is_last()) send_chunk(piece, last_choice(piece, "delta", Json::object(), nullptr), events);
  }

 private:
  struct Choice {
    ChatOutput output;
    int calls = 0;  // that have been streamed
  };

  Json whole_choice(const Piece& piece) override {
    ChatOutput& output = choices_[piece.index].output;
    output.read(piece);
    Json message = {{"role", "assistant"}, {"content", nullptr}};
    for (const ChatBlock& block : output.blocks()) {
      if (block.kind == kCall) {
        message["tool_calls"].push_back(tool_call(block, block.text, /*head=*/true));
      } else if (Json& text = message[text_key(block)]; text.is_null()) {
        text = block.text;
      } else {
        text.get_ref<std::string&>() += block.text;
      }
    }
    if (message["content"].is_null() && !message.contains("tool_calls")) message["content"] = "";
    return last_choice(piece, "message", std::move(message), logprobs(piece));
  }

  Json last_choice(const Piece& piece, const char* key, Json content, Json scores) const {
    Json last = choice(piece, key, std::move(content), std::move(scores), true);
    if (choices_[piece.index].output.awaits_tools(piece.output)) last["finish_reason"] = "tool_calls";
    return last;
  }

  Json score(TokenId token, float logprob) const {
    const std::string_view bytes = tokenizer().token_bytes(token);
    return {{"token", token_text(token)},
            {"logprob", logprob},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  }

  Json logprobs(const Piece& piece) const {
    if (!has_logprobs_) return nullptr;
    Json content = Json::array();
    for (const OutputToken& token : piece.tokens()) {
      Json& top = content.emplace_back(score(token.id, token.logprob))["top_logprobs"] = Json::array();
      for (const TokenLogprob& other : token.top) top.push_back(score(other.token, other.logprob));
    }
    return {{"content", std::move(content)}};
  }

  bool has_logprobs_;
  std::vector<Choice> choices_;
};

// Templates know only calls of functions.
Json read_messages(const Field& given) {
  check_message_count(given);
  Json messages = *given.json();
  for (size_t i = 0; i < given.size(); ++i) {
    if (!messages[i].is_object()) continue;
    const Field calls = given.item(i)["tool_calls"];
    for (size_t j = 0; calls.is_list() && j < calls.size(); ++j) {
      if (const Field custom = calls.item(j)["custom"]) {
        messages[i]["tool_calls"][j] = function_call(calls.item(j)["id"], custom["name"].as<std::string>(),
                                                     custom_arguments(custom["input"]));
      }
    }
  }
  return messages;
}

}  // namespace

HttpResponse chat_completions(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  ChatRequest chat(service, body);
  check_sampling(chat.request.sampling,
                 service.engine.limits().vocab_size);  // before each choice gets a parser
  const int top = read_top_logprobs(body["top_logprobs"]);
  if (body["logprobs"].value_or(top > 0)) chat.request.logprobs = {.top = top};
  chat.messages = read_messages(body["messages"]);
  chat.tools.add_openai_tools(body["tools"]);
  chat.tools.read_openai_choice(body);
  chat.set_effort(body["reasoning_effort"]);
  body["add_generation_prompt"].read(chat.add_generation_prompt);
  body["continue_final_message"].read(chat.continue_final_message);

  PreparedChat prepared = prepare_chat(service, std::move(chat));
  auto reply = std::make_shared<ChatReply>(service, body, prepared);
  return run_and_reply(service, http, {std::move(prepared.request)}, body["stream"].value_or(false),
                       std::move(reply));
}

}  // namespace krait
