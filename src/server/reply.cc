#include "server/reply.h"

#include <functional>
#include <nlohmann/json.hpp>

#include "server/responses.h"

namespace krait {
namespace {

// How soon a waiting request notices that its client has gone or the server is stopping.
constexpr auto kPatience = std::chrono::milliseconds(100);
constexpr size_t kFlushBytes = size_t{64} << 10;

HttpError client_gone() { return {499, "the client has closed the connection"}; }

void throw_if_failed(std::span<const Output> outputs) {
  for (const Output& output : outputs) {
    if (output.failed()) throw HttpError(500, output.finish.detail);
  }
}

void await_news(const Service& service, const std::function<bool()>& is_closed, Job& job) {
  if (is_closed()) throw client_gone();
  if (service.stopping) throw HttpError(503, "the server is shutting down");
  job.wait(kPatience);
}

// Sends a job's tokens as they come, each in an event of its own however many have come at once.
class Streamer {
 public:
  Streamer(Service& service, std::function<bool()> is_closed, Job job, std::shared_ptr<Reply> reply)
      : service_(service),
        is_closed_(std::move(is_closed)),
        job_(std::move(job)),
        reply_(std::move(reply)),
        sent_(job_.outputs().size()) {}

  void run(const HttpResponse::Write& write) {
    Events events(write);
    try {
      send_all(events);
    } catch (const std::exception&) {
      events.add_text(exception_response().body);
    }
    events.add_text("[DONE]");
    write(events.take());
  }

 private:
  struct Sent {
    size_t tokens = 0;
    bool all = false;
  };

  void send_all(Events& events) {
    while (!job_.finished()) {
      events.flush();
      await_news(service_, is_closed_, job_);
      for (size_t index = 0; index < sent_.size(); ++index) send_news(index, events);
      throw_if_failed(job_.outputs());
    }
    service_.metrics.observe(job_.outputs(), submitted_);
    reply_->end_stream(job_.outputs(), events);
  }

  void send_news(size_t index, Events& events) {
    const Output& output = job_.outputs()[index];
    Sent& sent = sent_[index];
    while (sent.tokens < output.tokens.size() || (output.succeeded() && !sent.all)) {
      const Piece piece{output, index, sent.tokens, std::min(sent.tokens + 1, output.tokens.size())};
      reply_->stream_piece(piece, events);
      sent = {.tokens = piece.end, .all = piece.is_last()};
    }
  }

  Service& service_;
  std::function<bool()> is_closed_;
  Clock::time_point submitted_ = Clock::now();
  Job job_;
  std::shared_ptr<Reply> reply_;
  std::vector<Sent> sent_;
};

}  // namespace

std::string_view Piece::text() const {
  const auto text_before = [&](size_t token) { return token == 0 ? 0 : output.tokens[token - 1].text_end; };
  return std::string_view(output.text).substr(text_before(begin), text_before(end) - text_before(begin));
}

void Events::add(const Json& event) {
  add_text(json_text(event));
  if (unsent_.size() >= kFlushBytes) flush();
}

void Events::add_text(std::string_view data) { unsent_.append("data: ").append(data).append("\n\n"); }

void Events::flush() {
  if (!write_(take())) throw client_gone();
}

Json matched_stop(const Output& output) {
  if (output.finish.reason == Finish::Reason::kStopToken) return output.tokens.back().id;
  return output.finish.reason == Finish::Reason::kStopString ? Json(output.finish.detail) : Json();
}

Job run_to_end(Service& service, const HttpRequest& http, std::vector<Request> requests) {
  Job job = service.engine.submit(std::move(requests), Delivery::kWhenFinished);
  while (!job.finished()) {
    await_news(service, http.is_closed, job);
    throw_if_failed(job.outputs());
  }
  return job;
}

HttpResponse run_and_reply(Service& service, const HttpRequest& http, std::vector<Request> requests,
                           bool stream, std::shared_ptr<Reply> reply) {
  if (!stream) {
    const Clock::time_point submitted = Clock::now();
    const Job job = run_to_end(service, http, std::move(requests));
    service.metrics.observe(job.outputs(), submitted);
    return json_response(reply->whole(job.outputs()));
  }
  auto streamer = std::make_shared<Streamer>(service, http.is_closed,
                                             service.engine.submit(std::move(requests), Delivery::kEachToken),
                                             std::move(reply));
  return {.content_type = "text/event-stream",
          .stream = std::bind_front(&Streamer::run, std::move(streamer)),
          // The second keeps nginx from buffering the events.
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
}

}  // namespace krait
