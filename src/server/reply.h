#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "server/http.h"
#include "server/responses.h"
#include "server/service.h"

namespace krait {

// Some consecutive tokens of an output: one in a stream, and all of them otherwise. An output that ends
// without a token has one empty piece.
struct Piece {
  const Output& output;
  size_t index = 0;  // of the output, among all prompts' choices
  size_t begin = 0;
  size_t end = output.tokens.size();

  std::span<const OutputToken> tokens() const { return std::span(output.tokens).subspan(begin, end - begin); }
  std::string_view text() const;
  bool is_first() const { return begin == 0; }
  bool is_last() const { return output.succeeded() && end == output.tokens.size(); }
};

// Server-sent events on their way to a client.
class Events {
 public:
  explicit Events(const HttpResponse::Write& write) : write_(write) {}

  void add(const Json& event);
  void add_typed(const Json& event);  // named after its member "type"
  void add_raw(std::string_view text) { unsent_ += text; }

  size_t unsent_size() const { return unsent_.size(); }
  // False once the client has gone.
  bool flush() { return write_(std::exchange(unsent_, {})); }

 private:
  const HttpResponse::Write& write_;
  std::string unsent_;
};

// How an API words the outputs of one request. What has a default here follows OpenAI's completions.
class Reply {
 public:
  virtual ~Reply() = default;

  // By which /abort_request finds an output. Any thread may call it.
  virtual std::string id(size_t index) const = 0;

  virtual Json whole(std::span<const Output> outputs) = 0;

  virtual void begin_stream(Events& /*events*/) {}
  virtual void stream_piece(const Piece& piece, Events& events) = 0;
  // Fills a silence, as while the request waits or its prompt is read.
  virtual void keep_alive(Events& events);
  virtual void end_stream(std::span<const Output> outputs, Events& events);
  virtual void fail_stream(const Failure& failure, Events& events);
};

HttpError client_gone();

// For an API that has no finish reason for it.
void throw_if_aborted(const Output& output);

// The stop token's id, the stop string, or null if the output reached its length.
Json matched_stop(const Output& output);

// Runs the requests and answers with their outputs. A client that disconnects cancels them.
HttpResponse run_and_reply(Service& service, const HttpRequest& http, std::vector<Request> requests,
                           bool stream, std::shared_ptr<Reply> reply);

// The same without a reply: returns once the request has finished, or throws.
void run_unanswered(Service& service, const HttpRequest& http, Request request);

// A stream that begins, and fails at once.
HttpResponse failed_stream(std::shared_ptr<Reply> reply, Failure failure);

}  // namespace krait
