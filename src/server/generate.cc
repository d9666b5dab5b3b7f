#include <nlohmann/json.hpp>

#include "server/output_format.h"
#include "server/reply.h"
#include "server/request_fields.h"
#include "server/routes.h"

namespace krait {
namespace {

constexpr int kDefaultMaxNewTokens = 128;

// What a reply needs to know of the request behind one output.
struct Asked {
  std::string id;
  size_t prompt_length = 0;
  bool logprobs = false;
  bool top = false;
  bool named = false;
  TokenId unscored = kNoToken;  // the prompt's token at logprob_start_len, whose row has no score
};

class GenerateReply final : public Reply {
 public:
  GenerateReply(const Service& service, const Field& body, bool batched, std::vector<Asked> asked)
      : service_(service),
        is_list_(batched || asked.size() > 1),
        spells_tokens_(body["return_text_in_logprobs"].value_or(false)),
        asked_(std::move(asked)) {}

  std::string id(size_t index) const override { return asked_[index].id; }

  Json whole(std::span<const Output> outputs) override {
    Json::array_t results;
    for (size_t index = 0; index < outputs.size(); ++index)
      results.push_back(result({outputs[index], index}));
    return is_list_ ? Json(std::move(results)) : std::move(results.front());
  }

  void stream_piece(const Piece& piece, Events& events) override {
    const size_t begin = service_.options.incremental_streaming_output ? piece.begin : 0;
    Json event = result({piece.output, piece.index, begin, piece.end});
    if (is_list_) event["index"] = piece.index;
    events.add(event);
  }

 private:
  Json result(const Piece& piece) const {
    const Asked& asked = asked_[piece.index];
    Json meta = {{"id", asked.id},
                 {"finish_reason", piece.is_last() ? finish_reason(piece.output) : Json()},
                 {"prompt_tokens", asked.prompt_length},
                 {"completion_tokens", piece.end},
                 {"cached_tokens", piece.output.cached_tokens},
                 {"weight_version", "default"},
                 {"num_retractions", piece.output.preemptions}};
    if (piece.is_last()) meta["e2e_latency"] = std::chrono::duration<double>(Clock::now() - started_).count();
    if (piece.is_last()) add_draft_counts(meta, piece.output);
    if (asked.logprobs) {
      if (piece.is_first()) add_logprobs(meta, "input", asked, asked.unscored, piece.output.prompt);
      add_logprobs(meta, "output", asked, kNoToken, piece.tokens());
    }
    Json::array_t ids;
    for (const OutputToken& token : piece.tokens()) ids.emplace_back(token.id);
    return {{"text", piece.text()}, {"output_ids", std::move(ids)}, {"meta_info", std::move(meta)}};
  }

  // As in SGLang, the length counts the first token too, which no verifying step made.
  static void add_draft_counts(Json& meta, const Output& output) {
    const auto [steps, drafted, accepted] = output.drafts;
    if (steps == 0) return;
    meta["spec_verify_ct"] = steps;
    meta["spec_accept_length"] = static_cast<double>(output.tokens.size()) / steps;
    meta["spec_accept_rate"] = static_cast<double>(accepted) / std::max(drafted, 1);
    meta["spec_accept_token_num"] = accepted;
    meta["spec_draft_token_num"] = drafted;
  }

  static Json finish_reason(const Output& output) {
    if (output.aborted()) return {{"type", "abort"}, {"message", "Aborted"}};
    const Json matched = matched_stop(output);
    if (matched.is_null()) return {{"type", "length"}, {"length", output.tokens.size()}};
    return {{"type", "stop"}, {"matched", matched}};
  }

  void add_logprobs(Json& meta, const std::string& side, const Asked& asked, TokenId unscored,
                    std::span<const OutputToken> tokens) const {
    Json::array_t scores;
    Json::array_t tops;
    Json::array_t named;
    if (unscored != kNoToken) {
      scores.push_back(row(unscored, nullptr));
      tops.emplace_back();
      named.emplace_back();
    }
    for (const OutputToken& token : tokens) {
      scores.push_back(row(token.id, token.logprob));
      if (asked.top) tops.push_back(rows(token.top));
      if (asked.named) named.push_back(rows(token.named));
    }
    meta[side + "_token_logprobs"] = std::move(scores);
    if (asked.top) meta[side + "_top_logprobs"] = std::move(tops);
    if (asked.named) meta[side + "_token_ids_logprobs"] = std::move(named);
  }

  Json row(TokenId token, Json logprob) const {
    Json text;
    if (spells_tokens_) text = service_.engine.tokenizer().decode({&token, 1}, /*skip_special=*/false);
    return Json::array({std::move(logprob), token, std::move(text)});
  }

  Json rows(std::span<const TokenLogprob> scores) const {
    Json::array_t list;
    for (const TokenLogprob& score : scores) list.push_back(row(score.token, score.logprob));
    return list;
  }

  const Service& service_;
  bool is_list_;
  bool spells_tokens_;
  std::vector<Asked> asked_;  // one for each output
  Clock::time_point started_ = Clock::now();
};

// In a batch, a member holds either one value for all prompts or a list with one for each.
struct BatchItem {
  const Field& body;
  size_t index;
  size_t count;

  Field operator[](std::string_view key) const { return pick(body[key], body[key].is_list()); }

  Field pick(const Field& field, bool is_for_each) const {
    if (!is_for_each) return field;
    if (field.size() != count) field.reject(fmt::format("one value, or a list of {}", count));
    return field.item(index);
  }
};

// A max_new_tokens that is given as null sets no limit.
SamplingParams read_sampling_params(const BatchItem& item, SamplingParams defaults) {
  const Field fields = item["sampling_params"];
  if (!fields || !fields.json()->contains("max_new_tokens")) defaults.max_new_tokens = kDefaultMaxNewTokens;
  return read_sampling(fields, std::move(defaults));
}

std::optional<LogprobParams> read_logprobs(const BatchItem& item) {
  if (!item["return_logprob"].value_or(false)) return std::nullopt;
  LogprobParams logprobs;
  if (const int start = item["logprob_start_len"].value_or(-1); start != -1) logprobs.prompt_start = start;
  item["top_logprobs_num"].read(logprobs.top);
  const Field named = item.body["token_ids_logprob"];
  item.pick(named, is_batch(named)).read(logprobs.named);
  return logprobs;
}

Asked describe(const Request& request, const Field& id) {
  Asked asked{.id = read_request_id(id), .prompt_length = request.prompt.size()};
  if (!request.logprobs) return asked;
  asked.logprobs = true;
  asked.top = request.logprobs->top > 0;
  asked.named = !request.logprobs->named.empty();
  const size_t start = request.logprobs->prompt_start.value_or(asked.prompt_length);
  if (start < asked.prompt_length) asked.unscored = request.prompt[start];
  return asked;
}

}  // namespace

HttpResponse generate(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  refuse_unsupported(body);
  if (OutputFormat(body).pattern()) throw Error("a grammar belongs in sampling_params");
  const bool is_text = static_cast<bool>(body["text"]);
  if (is_text == static_cast<bool>(body["input_ids"])) throw Error("give either text or input_ids");
  const Field input = body[is_text ? "text" : "input_ids"];
  const std::vector<Field> prompts = split_batch(input);

  std::vector<Request> requests;
  std::vector<Asked> asked;
  for (const Field& prompt : prompts) {
    if (prompt.is_text() != is_text) prompt.reject(is_text ? "a string" : "a list of token ids");
    const BatchItem item{.body = body, .index = requests.size(), .count = prompts.size()};
    Request& request =
        requests.emplace_back(read_prompt(prompt, service.engine.tokenizer()),
                              read_sampling_params(item, service.options.default_sampling),
                              read_logprobs(item), read_cache_salt(item["cache_salt"], item["extra_key"]));
    check_requests({&request, 1}, service.engine.limits());  // before the next prompt gets a copy
    if (item.index == 0 || body["sampling_params"].is_list()) {
      if (item.index > 0 && http.is_closed()) throw client_gone();  // each grammar may take seconds
      constrain(service, OutputFormat(item["sampling_params"]).pattern(), request);
    } else {
      request.grammar = requests[0].grammar;
      request.sampling.shown_tokens = requests[0].sampling.shown_tokens;
    }
    asked.insert(asked.end(), request.sampling.choices, describe(request, item["rid"]));
  }
  auto reply = std::make_shared<GenerateReply>(service, body, is_batch(input), std::move(asked));
  return run_and_reply(service, http, std::move(requests), body["stream"].value_or(false), std::move(reply));
}

}  // namespace krait
