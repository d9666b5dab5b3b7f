#include "server/router.h"

#include <algorithm>
#include <array>

#include "server/access.h"
#include "server/responses.h"
#include "server/routes.h"

namespace krait {
namespace {

struct Route {
  std::string_view path;     // one that ends in a slash takes any path under it
  std::string_view methods;  // as in an Allow header
  HttpResponse (*answer)(Service&, const HttpRequest&);
  bool needs_key = true;

  bool matches(std::string_view asked) const {
    return path.ends_with('/') ? asked.starts_with(path) : asked == path;
  }
};

constexpr std::string_view kRead = "GET, HEAD";

constexpr auto kRoutes = std::to_array<Route>({
    {"/v1/chat/completions", "POST", chat_completions},
    {"/v1/completions", "POST", completions},
    {"/v1/responses", "POST", create_response},
    {"/v1/messages", "POST", create_message},
    {"/v1/messages/count_tokens", "POST", count_message_tokens},
    {"/v1/models", kRead, list_models},
    {"/v1/models/", kRead, describe_model},
    {"/generate", "POST, PUT", generate},
    {"/tokenize", "POST", tokenize},
    {"/v1/tokenize", "POST", tokenize},
    {"/detokenize", "POST", detokenize},
    {"/v1/detokenize", "POST", detokenize},
    {"/model_info", kRead, model_info},
    {"/get_model_info", kRead, model_info},
    {"/server_info", kRead, server_info},
    {"/get_server_info", kRead, server_info},
    {"/get_load", kRead, get_load},
    {"/v1/loads", kRead, list_loads},
    {"/abort_request", "POST", abort_request},
    {"/metrics", kRead, metrics},
    {"/flush_cache", "GET, POST", flush_cache},
    {.path = "/health", .methods = kRead, .answer = health, .needs_key = false},
    {.path = "/health_generate", .methods = kRead, .answer = health_generate, .needs_key = false},
});

const Route* find_route(std::string_view path) {
  const auto route = std::ranges::find_if(kRoutes, [&](const Route& each) { return each.matches(path); });
  return route == kRoutes.end() ? nullptr : &*route;
}

}  // namespace

std::optional<HttpResponse> Router::screen(const HttpRequest& request) {
  const ServiceOptions& options = service_.options;
  if (comes_from_other_origin(request)) {
    return refuse(request, 403, "requests from web pages of another origin are refused");
  }
  if (!options.api_key && names_foreign_host(request, options.host)) {
    return refuse(request, 403,
                  "a loopback server without --api-key answers only to localhost or an address");
  }
  const Route* route = find_route(request.path);
  if (options.api_key && (route == nullptr || route->needs_key) && !bears_key(request, *options.api_key)) {
    return error_response(request, {401, "the API key is missing or wrong", "invalid_api_key"});
  }
  if (route == nullptr) return refuse(request, 404, fmt::format("there is no route {:.200}", request.path));
  if (!route->methods.contains(request.method)) {
    HttpResponse response = refuse(request, 405, fmt::format("{} takes {}", route->path, route->methods));
    response.headers = {{"Allow", std::string(route->methods)}};
    return response;
  }
  return std::nullopt;
}

HttpResponse Router::handle(const HttpRequest& request) {
  try {
    return find_route(request.path)->answer(service_, request);
  } catch (const std::exception& error) {
    return error_response(request, failure_of(error));
  }
}

HttpResponse Router::refuse(const HttpRequest& request, int status, std::string_view cause) {
  return error_response(request, {status, std::string(cause)});
}

}  // namespace krait
