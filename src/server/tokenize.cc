#include <nlohmann/json.hpp>

#include "server/request_fields.h"
#include "server/responses.h"
#include "server/routes.h"

namespace krait {
namespace {

// A batch is answered with a list, and one input with one result.
Json as_asked(const Field& input, Json::array_t results) {
  return is_batch(input) ? Json(std::move(results)) : std::move(results.front());
}

}  // namespace

HttpResponse tokenize(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  const Field input = body["prompt"];
  const bool add_special_tokens = body["add_special_tokens"].value_or(true);
  Json::array_t tokens;
  Json::array_t counts;
  for (const Field& text : split_batch(input)) {
    tokens.emplace_back(service.engine.tokenizer().encode(text.as<std::string>(), add_special_tokens));
    counts.emplace_back(tokens.back().size());
  }
  return json_response({{"tokens", as_asked(input, std::move(tokens))},
                        {"count", as_asked(input, std::move(counts))},
                        {"max_model_len", service.engine.limits().context_length}});
}

HttpResponse detokenize(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  const Field input = body["tokens"];
  const bool skip_special = body["skip_special_tokens"].value_or(true);
  Json::array_t texts;
  for (const Field& item : split_batch(input)) {
    const auto tokens = item.as<std::vector<TokenId>>();
    check_tokens(item.name(), tokens, service.engine.limits().vocab_size);
    texts.emplace_back(service.engine.tokenizer().decode(tokens, skip_special));
  }
  return json_response({{"text", as_asked(input, std::move(texts))}});
}

}  // namespace krait
