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

}  // namespace

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

HttpResponse json_response(const Json& json) { return {.body = json_text(json)}; }

HttpResponse error_response(int status, std::string_view message, std::string_view code) {
  if (status == 500) spdlog::error("A request failed: {}", message);
  const Json error = {{"message", message},
                      {"type", error_type(status)},
                      {"param", nullptr},
                      {"code", code.empty() ? Json() : Json(code)}};
  return {.status = status, .body = json_text({{"error", error}})};
}

HttpResponse exception_response() {
  try {
    throw;
  } catch (const HttpError& error) {
    return error_response(error.status(), error.what());
  } catch (const ContextOverflow& error) {
    return error_response(400, error.what(), "context_length_exceeded");
  } catch (const QueueFull& error) {
    HttpResponse response = error_response(429, error.what());
    response.headers = {{"Retry-After", "1"}};
    return response;
  } catch (const Error& error) {
    return error_response(400, error.what());
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

std::string new_request_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace krait
