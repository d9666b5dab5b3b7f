#pragma once

#include <string_view>

#include "server/http.h"

namespace krait {

// As a bearer token or in x-api-key. The time taken does not depend on how much of a wrong key is right.
bool bears_key(const HttpRequest& request, std::string_view key);

// A browser has sent it on behalf of a page that this server did not serve.
bool comes_from_other_origin(const HttpRequest& request);

// The server listens on loopback, and the request reached it under a name that someone else may control.
// A page whose own name is pointed at 127.0.0.1 counts as the same origin in a browser.
bool names_foreign_host(const HttpRequest& request, std::string_view listening_host);

bool is_loopback(std::string_view host);

}  // namespace krait
