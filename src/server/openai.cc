#include "server/openai.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <numeric>

#include "server/request_fields.h"
#include "text/tokenizer/unicode.h"

namespace krait {
namespace {

Json usage(size_t prompt_tokens, size_t cached_tokens, size_t completion_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", completion_tokens},
          {"total_tokens", prompt_tokens + completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens}}}};
}

}  // namespace

OpenAiReply::OpenAiReply(const Names& names, const Service& service, const Field& body,
                         std::span<const Request> requests)
    : names_(names),
      service_(service),
      id_(read_request_id(body["rid"], names.id_prefix)),
      created_(std::time(nullptr)),
      choices_(requests.front().sampling.choices),
      ends_with_usage_(body["stream_options"]["include_usage"].value_or(false)),
      usage_in_each_chunk_(body["stream_options"]["continuous_usage_stats"].value_or(false)) {
  for (const Request& request : requests) prompt_lengths_.push_back(request.prompt.size());
}

Json OpenAiReply::whole(std::span<const Output> outputs) {
  Json choices = Json::array();
  for (size_t index = 0; index < outputs.size(); ++index) {
    choices.push_back(whole_choice({outputs[index], index}));
  }
  Json reply = envelope(names_.object, std::move(choices));
  reply["usage"] = total_usage(outputs);
  return reply;
}

void OpenAiReply::end_stream(std::span<const Output> outputs, Events& events) {
  if (ends_with_usage_) {
    Json chunk = envelope(names_.chunk_object, Json::array());
    chunk["usage"] = total_usage(outputs);
    events.add(chunk);
  }
  Reply::end_stream(outputs, events);
}

Json OpenAiReply::choice(const Piece& piece, const char* key, Json content, Json logprobs, bool finishes) {
  Json choice = {{"index", piece.index},
                 {key, std::move(content)},
                 {"logprobs", std::move(logprobs)},
                 {"finish_reason", nullptr}};
  if (!finishes) return choice;
  choice["matched_stop"] = matched_stop(piece.output);
  choice["finish_reason"] = choice["matched_stop"].is_null() ? "length" : "stop";
  if (piece.output.aborted()) choice["finish_reason"] = "abort";
  return choice;
}

void OpenAiReply::send_chunk(const Piece& piece, Json choice, Events& events) const {
  Json chunk = envelope(names_.chunk_object, Json::array({std::move(choice)}));
  if (ends_with_usage_) chunk["usage"] = nullptr;
  if (usage_in_each_chunk_)
    chunk["usage"] = usage(prompt_lengths_[prompt_of(piece)], piece.output.cached_tokens, piece.end);
  events.add(chunk);
}

std::string OpenAiReply::token_text(TokenId token) const {
  const std::string_view bytes = tokenizer().token_bytes(token);
  if (valid_utf8_size(bytes) == bytes.size()) return std::string(bytes);
  std::string text = "bytes:";
  for (const unsigned char byte : bytes) text += fmt::format("\\x{:02x}", byte);
  return text;
}

Json OpenAiReply::envelope(std::string_view object, Json choices) const {
  return {{"id", id_},
          {"object", object},
          {"created", created_},
          {"model", service_.options.model_name},
          {"choices", std::move(choices)}};
}

Json OpenAiReply::total_usage(std::span<const Output> outputs) const {
  size_t completion_tokens = 0;
  for (const Output& output : outputs) completion_tokens += output.tokens.size();
  // A prompt counts once, and what any of its choices computed was not cached.
  size_t cached_tokens = 0;
  for (size_t first = 0; first < outputs.size(); first += choices_)
    cached_tokens +=
        std::ranges::min_element(outputs.subspan(first, choices_), {}, &Output::cached_tokens)->cached_tokens;
  return usage(std::reduce(prompt_lengths_.begin(), prompt_lengths_.end()), cached_tokens, completion_tokens);
}

int read_top_logprobs(const Field& field) {
  const int count = field.value_or(0);
  if (count < 0 || count > kMaxOpenAiTopLogprobs) {
    field.reject(fmt::format("from 0 to {}", kMaxOpenAiTopLogprobs));
  }
  return count;
}

}  // namespace krait
