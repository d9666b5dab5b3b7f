#include "server/http.h"

// How often an idle connection's thread wakes to see whether the server has stopped.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 250000
#include <httplib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace krait {
namespace {

using Routing = httplib::Server::HandlerResponse;

constexpr int kIdleSeconds = 60;   // between the requests of a connection
constexpr int kStallSeconds = 30;  // within a request or a response

// A generation holds its thread for long, so with a pool a health check could wait behind it.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> connection) override {
    const std::scoped_lock lock(mutex_);
    if (threads_ == kMaxConnections) return false;
    try {
      std::thread(&ThreadPerConnection::run, this, std::move(connection)).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++threads_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return threads_ == 0; });
  }

 private:
  void run(const std::function<void()>& connection) {
    connection();
    const std::scoped_lock lock(mutex_);
    --threads_;
    ended_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  int threads_ = 0;
};

// The usual soft limit of 1024 descriptors is below kMaxConnections.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

HttpRequest view(const httplib::Request& request, std::string_view body = {}) {
  return {.method = request.method,
          .path = request.path,
          .body = body,
          .header = [&request](const char* name) { return request.get_header_value(name); },
          .is_closed = request.is_connection_closed};
}

void send(HttpResponse from, httplib::Response& to) {
  to.status = from.status;
  for (const auto& [name, value] : from.headers) to.set_header(name, value);
  if (!from.stream) return to.set_content(std::move(from.body), from.content_type);
  to.set_chunked_content_provider(
      from.content_type, [stream = std::move(from.stream)](size_t /*offset*/, httplib::DataSink& sink) {
        // An empty write would end the body.
        stream([&](std::string_view text) { return text.empty() || sink.write(text.data(), text.size()); });
        sink.done();
        return true;
      });
}

HttpResponse refuse(HttpHandler& handler, const httplib::Request& request, int status) {
  if (status == 413) {
    return handler.refuse(view(request), status,
                          fmt::format("the body is larger than the limit of {} bytes", kMaxBodyBytes));
  }
  return handler.refuse(view(request), status,
                        fmt::format("the HTTP request is faulty: {}", httplib::status_message(status)));
}

// The library's own reader would take a body without a JSON content type for a form, as curl sends it.
HttpResponse read_and_handle(HttpHandler& handler, const httplib::Request& request,
                             const httplib::ContentReader& read, const int& read_status) {
  if (request.is_multipart_form_data())
    return handler.refuse(view(request), 415, "the body must be JSON, not a form");
  std::string body;
  const bool whole = read([&](const char* data, size_t size) {
    body.append(data, size);
    return body.size() <= kMaxBodyBytes;
  });
  if (!whole) return refuse(handler, request, body.size() > kMaxBodyBytes ? 413 : std::max(read_status, 400));
  return handler.handle(view(request, body));
}

}  // namespace

struct HttpServer::State {
  httplib::Server server;
  int socket = -1;
  int port = 0;
};

HttpServer::HttpServer(const std::string& host, int port) : state_(std::make_unique<State>()) {
  httplib::Server& server = state_->server;
  server.set_address_family(host.contains(':') ? AF_INET6 : AF_INET);
  server.set_tcp_nodelay(true);
  // In place of the library's SO_REUSEPORT, with which two servers would share a port unnoticed.
  server.set_socket_options([state = state_.get()](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    state->socket = socket;
  });
  state_->port = port == 0 ? server.bind_to_any_port(host) : (server.bind_to_port(host, port) ? port : -1);
  // Listening again lengthens the library's backlog of five connections.
  if (state_->port < 0 || listen(state_->socket, SOMAXCONN) != 0) {
    const std::string cause = state_->socket < 0 ? "no such host" : std::generic_category().message(errno);
    throw Error("cannot listen on {:?} port {}: {}; choose another --host or --port", host, port, cause);
  }
}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return state_->port; }

void HttpServer::serve(HttpHandler& handler) {
  using httplib::Request;
  using httplib::Response;
  raise_descriptor_limit();
  httplib::Server& server = state_->server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  server.set_payload_max_length(kMaxBodyBytes)
      .set_keep_alive_max_count(std::numeric_limits<int>::max())
      .set_keep_alive_timeout(kIdleSeconds)
      .set_read_timeout(kStallSeconds)
      .set_write_timeout(kStallSeconds);

  server.set_pre_routing_handler([&](const Request& request, Response& response) {
    std::optional<HttpResponse> refusal = handler.screen(view(request));
    if (refusal) send(std::move(*refusal), response);
    return refusal ? Routing::Handled : Routing::Unhandled;
  });
  const auto without_body = [&](const Request& request, Response& response) {
    send(handler.handle(view(request)), response);
  };
  const auto with_body = [&](const Request& request, Response& response, const httplib::ContentReader& read) {
    send(read_and_handle(handler, request, read, response.status), response);
  };
  server.Get(".*", without_body).Post(".*", without_body).Post(".*", with_body).Put(".*", with_body);
  server.set_error_handler([&](const Request& request, Response& response) {
    if (response.body.empty()) send(refuse(handler, request, response.status), response);
  });
  if (!server.listen_after_bind()) throw Error("cannot accept connections on port {}", port());
}

void HttpServer::stop() { state_->server.stop(); }

}  // namespace krait
