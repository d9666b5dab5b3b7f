#pragma once

#include "server/http.h"
#include "server/service.h"

namespace krait {

// Checks who is asking, and hands each request to its route.
class Router final : public HttpHandler {
 public:
  explicit Router(Service& service) : service_(service) {}

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse handle(const HttpRequest& request) override;
  HttpResponse refuse(const HttpRequest& request, int status, std::string_view cause) override;

 private:
  Service& service_;
};

}  // namespace krait
