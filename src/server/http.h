#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace krait {

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;
inline constexpr int kMaxConnections = 4096;

// Valid until its response has been sent.
struct HttpRequest {
  std::string_view method;
  std::string_view path;
  std::string_view body;
  std::function<std::string(const char* name)> header;  // empty if it is absent
  std::function<bool()> is_closed;                      // by the client
};

struct HttpResponse {
  using Write = std::function<bool(std::string_view)>;  // false once the client has gone

  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::function<void(const Write&)> stream;  // writes the body, after the headers have gone out
  std::vector<std::pair<std::string, std::string>> headers;
};

// Called from many threads at once. Nothing here throws.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Turns a request away before its body is read, or lets it pass.
  virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
  virtual HttpResponse handle(const HttpRequest& request) = 0;

  // The response to a fault in HTTP itself.
  virtual HttpResponse refuse(const HttpRequest& request, int status, std::string_view cause) = 0;
};

// HTTP/1.1 with a thread for each connection.
class HttpServer {
 public:
  // Takes the port, or throws an Error. Clients that connect wait for `serve`.
  HttpServer(const std::string& host, int port);
  ~HttpServer();

  int port() const;

  // Returns once `stop` has been called, from another thread, and the connections have ended.
  void serve(HttpHandler& handler);
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace krait
