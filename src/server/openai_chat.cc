#include <nlohmann/json.hpp>

#include "server/chat_landmarks.h"
#include "server/openai.h"
#include "server/request_fields.h"
#include "server/routes.h"

namespace krait {
namespace {

constexpr size_t kMaxMessages = 65536;

class ChatReply final : public OpenAiReply {
 public:
  ChatReply(const Service& service, const Field& body, std::span<const Request> requests)
      : OpenAiReply({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, service, body, requests),
        has_logprobs_(requests.front().logprobs.has_value()) {}

  // As OpenAI does, the role and the finish reason each have a chunk of their own.
  void stream_piece(const Piece& piece, Events& events) override {
    const auto send = [&](Json delta, Json scores, bool finishes) {
      send_chunk(piece, choice(piece, "delta", std::move(delta), std::move(scores), finishes), events);
    };
    if (piece.is_first()) send({{"role", "assistant"}, {"content", ""}}, nullptr, false);
    if (has_logprobs_ || !piece.text().empty()) send({{"content", piece.text()}}, logprobs(piece), false);
    if (piece.is_last()) send(Json::object(), nullptr, true);
  }

 private:
  Json whole_choice(const Piece& piece) override {
    return choice(piece, "message", {{"role", "assistant"}, {"content", piece.text()}}, logprobs(piece),
                  true);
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
};

// The tools that the model is told of.
const Json* read_tools(const Field& body) {
  const Field choice = body["tool_choice"];
  const std::string name = choice.is_text() ? choice.as<std::string>() : "";
  if (choice && name != "auto" && name != "none") {
    choice.reject(R"("auto" or "none": a forced tool call is not supported)");
  }
  return body["tools"].size() == 0 || name == "none" ? nullptr : body["tools"].json();
}

Json read_template_variables(const Field& body) {
  const Field given = body["chat_template_kwargs"];
  if (given && !given.json()->is_object()) given.reject("an object");
  Json variables = given ? *given.json() : Json::object();
  if (const Field effort = body["reasoning_effort"]) {
    variables.emplace("reasoning_effort", effort.as<std::string>());
    if (effort.as<std::string>() == "none") variables.emplace("enable_thinking", false);
  }
  return variables;
}

void read_chat_prompt(const Service& service, const Field& body, Request& request) {
  if (!service.options.chat_template) {
    throw Error("this model has no chat template: use /v1/completions, or serve it with --chat-template");
  }
  const Field messages = body["messages"];
  if (messages.size() == 0 || messages.size() > kMaxMessages) {
    messages.reject(fmt::format("a list of 1 to {} messages", kMaxMessages));
  }
  const Json variables = read_template_variables(body);
  const ChatInput input{.messages = messages.json(),
                        .tools = read_tools(body),
                        .variables = &variables,
                        .add_generation_prompt = body["add_generation_prompt"].value_or(true),
                        .continue_final_message = body["continue_final_message"].value_or(false)};
  const Engine& engine = service.engine;
  request.prompt = engine.tokenizer().encode(service.options.chat_template->render(input));
  if (engine.takes_snapshots() && std::ssize(request.prompt) <= engine.limits().context_length)
    request.landmarks =
        find_chat_landmarks(*service.options.chat_template, engine.tokenizer(), input, request.prompt);
}

}  // namespace

HttpResponse chat_completions(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  std::vector<Request> requests(1);
  Request& request = requests.front();
  request.sampling = read_sampling(body, service.options.default_sampling);
  const int top = read_top_logprobs(body["top_logprobs"]);
  if (body["logprobs"].value_or(top > 0)) request.logprobs = {.top = top};
  request.cache_salt = read_cache_salt(body["cache_salt"], body["extra_key"]);
  read_chat_prompt(service, body, request);

  auto reply = std::make_shared<ChatReply>(service, body, requests);
  return run_and_reply(service, http, std::move(requests), body["stream"].value_or(false), std::move(reply));
}

}  // namespace krait
