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

  // These two throw once the client has gone.
  void add(const Json& event);
  void flush();

  void add_text(std::string_view data);
  std::string take() { return std::exchange(unsent_, {}); }

 private:
  const HttpResponse::Write& write_;
  std::string unsent_;
};

// How an API words the outputs of one request.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual Json whole(std::span<const Output> outputs) = 0;

  virtual void stream_piece(const Piece& piece, Events& events) = 0;
  virtual void end_stream(std::span<const Output> /*outputs*/, Events& /*events*/) {}
};

// The stop token's id, the stop string, or null if the output reached its length.
Json matched_stop(const Output& output);

// Runs the requests and answers with their outputs. A client that disconnects cancels them.
HttpResponse run_and_reply(Service& service, const HttpRequest& http, std::vector<Request> requests,
                           bool stream, std::shared_ptr<Reply> reply);

// The same without a reply: returns the finished job, or throws.
Job run_to_end(Service& service, const HttpRequest& http, std::vector<Request> requests);

}  // namespace krait
