#include "server/responses.h"

#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <random>

#include "engine/engine.h"

namespace krait {
namespace {

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

std::string_view anthropic_error_type(int status) {
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status < 500 ? error_type(status) : "api_error";
}

}  // namespace

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

HttpResponse json_response(const Json& json) { return {.body = json_text(json)}; }

Failure failure_of(const std::exception& error) {
  Failure failure{500, error.what()};
  if (const auto* http = dynamic_cast<const HttpError*>(&error)) {
    failure.status = http->status();
  } else if (dynamic_cast<const DeviceFailure*>(&error) != nullptr) {
    failure.status = 503;
  } else if (dynamic_cast<const Error*>(&error) != nullptr) {
    failure.status = dynamic_cast<const Busy*>(&error) != nullptr ? 429 : 400;
  }
  if (dynamic_cast<const ContextOverflow*>(&error) != nullptr) failure.code = "context_length_exceeded";
  if (failure.status == 500) spdlog::error("A request failed: {}", failure.message);
  return failure;
}

Json openai_error(const Failure& failure) {
  return {{"error",
           {{"message", failure.message},
            {"type", error_type(failure.status)},
            {"param", nullptr},
            {"code", failure.code.empty() ? Json() : Json(failure.code)}}}};
}

Json anthropic_error(const Failure& failure) {
  return {{"type", "error"},
          {"error", {{"type", anthropic_error_type(failure.status)}, {"message", failure.message}}}};
}

HttpResponse error_response(const HttpRequest& request, const Failure& failure) {
  const bool is_anthropic = request.path.starts_with("/v1/messages");
  HttpResponse response = json_response(is_anthropic ? anthropic_error(failure) : openai_error(failure));
  response.status = failure.status;
  if (failure.status == 429 || failure.status == 503) response.headers = {{"Retry-After", "1"}};
  if (failure.status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  return response;
}

std::string new_request_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace krait
