#include <nlohmann/json.hpp>

#include "server/field.h"
#include "server/reply.h"
#include "server/responses.h"
#include "server/routes.h"

namespace krait {
namespace {

HttpResponse text_response(std::string text) {
  return {.content_type = "text/plain; charset=utf-8", .body = std::move(text)};
}

Json model_card(const Service& service) {
  return {{"id", service.options.model_name},   {"object", "model"},
          {"created", service.started},         {"owned_by", "krait"},
          {"root", service.options.model_name}, {"max_model_len", service.engine.limits().context_length}};
}

Json model_facts(const Service& service) {
  return {{"model_path", service.options.model_path},
          {"tokenizer_path", service.options.tokenizer_path},
          {"served_model_name", service.options.model_name},
          {"is_generation", true},
          {"weight_version", "default"}};
}

}  // namespace

HttpResponse list_models(Service& service, const HttpRequest& /*http*/) {
  return json_response({{"object", "list"}, {"data", Json::array({model_card(service)})}});
}

HttpResponse describe_model(Service& service, const HttpRequest& /*http*/) {
  return json_response(model_card(service));
}

HttpResponse model_info(Service& service, const HttpRequest& /*http*/) {
  Json info = model_facts(service);
  info.update({{"model_type", service.options.model_type}, {"architectures", service.options.architectures}});
  return json_response(info);
}

HttpResponse server_info(Service& service, const HttpRequest& /*http*/) {
  const RunnerLimits& limits = service.engine.limits();
  Json info = model_facts(service);
  info.update({{"version", KRAIT_VERSION},
               {"context_length", limits.context_length},
               {"max_running_requests", limits.slots},
               {"chunked_prefill_size", limits.max_step_tokens},
               {"max_total_num_tokens", int64_t{limits.memory.pages} * kPageTokens},
               {"incremental_streaming_output", service.options.incremental_streaming_output},
               {"tp_size", 1},
               {"dp_size", 1}});
  return json_response(info);
}

HttpResponse get_load(Service& service, const HttpRequest& /*http*/) {
  const SchedulerLoad load = service.engine.stats().load;
  return json_response(Json::array({{{"dp_rank", 0},
                                     {"num_reqs", load.running + load.queued},
                                     {"num_waiting_reqs", load.queued},
                                     {"num_tokens", int64_t{load.used_pages} * kPageTokens}}}));
}

HttpResponse list_loads(Service& service, const HttpRequest& /*http*/) {
  const SchedulerLoad load = service.engine.stats().load;
  const RunnerLimits& limits = service.engine.limits();
  const int64_t used_tokens = int64_t{load.used_pages} * kPageTokens;
  const Json rank = {{"dp_rank", 0},
                     {"num_running_reqs", load.running},
                     {"num_waiting_reqs", load.queued},
                     {"num_used_tokens", used_tokens},
                     {"num_total_tokens", used_tokens},
                     {"max_total_num_tokens", int64_t{limits.memory.pages} * kPageTokens},
                     {"token_usage", static_cast<double>(load.used_pages) / std::max(limits.memory.pages, 1)},
                     {"max_running_requests", limits.slots}};
  return json_response({{"version", KRAIT_VERSION}, {"loads", Json::array({rank})}});
}

HttpResponse abort_request(Service& service, const HttpRequest& http) {
  const Field body(http.body);
  std::optional<std::string> id;
  if (!body["abort_all"].value_or(false)) id = body["rid"].as<std::string>();
  service.activity.abort(id);
  return text_response("");
}

HttpResponse health(Service& service, const HttpRequest& /*http*/) {
  service.activity.throw_if_draining();
  service.engine.throw_if_failed();
  return text_response("");
}

// A busy engine is not probed: the probe would wait in its queue, and a monitor would take that for a fault.
HttpResponse health_generate(Service& service, const HttpRequest& http) {
  const SchedulerLoad load = service.engine.stats().load;
  try {
    if (load.running + load.queued == 0) {
      run_unanswered(service, http, {.prompt = {0}, .sampling = {.max_new_tokens = 1}});
    }
  } catch (const Error& error) {
    throw HttpError(503, error.what());
  }
  return health(service, http);
}

HttpResponse metrics(Service& service, const HttpRequest& /*http*/) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = service.metrics.scrape(service.engine)};
}

HttpResponse flush_cache(Service& service, const HttpRequest& /*http*/) {
  service.engine.flush_cache();
  return text_response("The cache is empty.\n");
}

}  // namespace krait
