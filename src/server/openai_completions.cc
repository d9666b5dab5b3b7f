#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "server/openai.h"
#include "server/output_format.h"
#include "server/request_fields.h"
#include "server/routes.h"

namespace krait {
namespace {

constexpr int kDefaultMaxTokens = 16;

struct Echo {
  std::string text;
  TokenId first_token = kNoToken;
};

size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

class CompletionReply final : public OpenAiReply {
 public:
  CompletionReply(const Service& service, const Field& body, std::span<const Request> requests,
                  std::vector<Echo> echoes)
      : OpenAiReply({"cmpl-", "text_completion", "text_completion"}, service, body, requests),
        has_logprobs_(requests.front().logprobs.has_value()),
        skips_special_(requests.front().sampling.skip_special_tokens),
        echoes_(std::move(echoes)) {}

  void stream_piece(const Piece& piece, Events& events) override {
    send_chunk(piece, whole_choice(piece), events);
  }

 private:
  Json whole_choice(const Piece& piece) override {
    const Echo* echo = piece.is_first() && !echoes_.empty() ? &echoes_[prompt_of(piece)] : nullptr;
    const std::string text = (echo != nullptr ? echo->text : "") + std::string(piece.text());
    return choice(piece, "text", text, has_logprobs_ ? logprobs(piece, echo) : Json(), piece.is_last());
  }

  Json logprobs(const Piece& piece, const Echo* echo) {
    Json::array_t tokens;
    Json::array_t scores;
    Json::array_t tops;
    Json::array_t offsets;
    size_t& offset = text_offsets_[piece.index];
    const auto add = [&](TokenId token, Json score, Json top) {
      tokens.emplace_back(token_text(token));
      scores.push_back(std::move(score));
      tops.push_back(std::move(top));
      offsets.emplace_back(offset);
      if (!skips_special_ || !tokenizer().is_special(token)) {
        offset += count_characters(tokenizer().token_bytes(token));
      }
    };
    if (echo != nullptr) {
      add(echo->first_token, nullptr, nullptr);
      for (const OutputToken& token : piece.output.prompt) add(token.id, token.logprob, top_of(token));
      offset = count_characters(echo->text);
    }
    for (const OutputToken& token : piece.tokens()) add(token.id, token.logprob, top_of(token));
    return {{"tokens", std::move(tokens)},
            {"token_logprobs", std::move(scores)},
            {"top_logprobs", std::move(tops)},
            {"text_offset", std::move(offsets)}};
  }

  Json top_of(const OutputToken& token) const {
    Json top = Json::object();
    for (const TokenLogprob& other : token.top) top.emplace(token_text(other.token), other.logprob);
    return top;
  }

  bool has_logprobs_;
  bool skips_special_;
  std::vector<Echo> echoes_;               // one for each prompt, or none
  std::map<size_t, size_t> text_offsets_;  // by choice: characters so far
};

}  // namespace

HttpResponse completions(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  const Tokenizer& tokenizer = service.engine.tokenizer();
  const bool echo = body["echo"].value_or(false);

  Request shared{.sampling = service.options.default_sampling};
  shared.sampling.max_new_tokens = kDefaultMaxTokens;
  shared.sampling = read_sampling(body, shared.sampling);
  check_sampling(shared.sampling, service.engine.limits().vocab_size);  // before each prompt gets a copy
  shared.cache_salt = read_cache_salt(body["cache_salt"], body["extra_key"]);
  if (body["best_of"].value_or(1) > shared.sampling.choices) throw Error("best_of above n is not supported");
  if (!body["logprobs"].is_blank()) {
    shared.logprobs = {.top = read_top_logprobs(body["logprobs"])};
    if (echo) shared.logprobs->prompt_start = 0;
  }
  constrain(service, OutputFormat(body).pattern(), shared);

  std::vector<Request> requests;
  std::vector<Echo> echoes;
  for (const Field& prompt : split_batch(body["prompt"])) {
    const std::vector<TokenId>& tokens = requests.emplace_back(shared).prompt =
        read_prompt(prompt, tokenizer);
    if (!echo || tokens.empty()) continue;
    echoes.push_back({.text = prompt.is_text()
                                  ? prompt.as<std::string>()
                                  : tokenizer.decode(tokens, shared.sampling.skip_special_tokens),
                      .first_token = tokens.front()});
  }
  auto reply = std::make_shared<CompletionReply>(service, body, requests, std::move(echoes));
  return run_and_reply(service, http, std::move(requests), body["stream"].value_or(false), std::move(reply));
}

}  // namespace krait
