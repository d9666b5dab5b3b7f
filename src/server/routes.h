#pragma once

#include "server/http.h"
#include "server/service.h"

namespace krait {

// Each answers one route, or throws what failure_of turns into an answer.

// openai_chat.cc, openai_completions.cc
HttpResponse chat_completions(Service& service, const HttpRequest& http);
HttpResponse completions(Service& service, const HttpRequest& http);

// openai_responses.cc
HttpResponse create_response(Service& service, const HttpRequest& http);

// anthropic.cc
HttpResponse create_message(Service& service, const HttpRequest& http);
HttpResponse count_message_tokens(Service& service, const HttpRequest& http);

// generate.cc
HttpResponse generate(Service& service, const HttpRequest& http);

// tokenize.cc
HttpResponse tokenize(Service& service, const HttpRequest& http);
HttpResponse detokenize(Service& service, const HttpRequest& http);

// status.cc
HttpResponse list_models(Service& service, const HttpRequest& http);
HttpResponse describe_model(Service& service, const HttpRequest& http);
HttpResponse model_info(Service& service, const HttpRequest& http);
HttpResponse server_info(Service& service, const HttpRequest& http);
HttpResponse get_load(Service& service, const HttpRequest& http);
HttpResponse list_loads(Service& service, const HttpRequest& http);
HttpResponse abort_request(Service& service, const HttpRequest& http);
HttpResponse health(Service& service, const HttpRequest& http);
HttpResponse health_generate(Service& service, const HttpRequest& http);
HttpResponse metrics(Service& service, const HttpRequest& http);
HttpResponse flush_cache(Service& service, const HttpRequest& http);

}  // namespace krait
