#include "server/reply.h"

#include <functional>
#include <nlohmann/json.hpp>

namespace krait {
namespace {

// How soon a waiting request notices that its client has gone or the server is stopping.
constexpr auto kPatience = std::chrono::milliseconds(100);
constexpr auto kLongestSilence = std::chrono::seconds(2);
constexpr std::string_view kDone = "data: [DONE]\n\n";
constexpr size_t kFlushBytes = size_t{64} << 10;

void throw_if_failed(std::span<const Output> outputs) {
  for (const Output& output : outputs) {
    if (output.failed()) throw HttpError(output.finish.is_fault_of_request ? 400 : 500, output.finish.detail);
  }
}

void await_news(const Service& service, const std::function<bool()>& is_closed, Job& job) {
  if (is_closed()) throw client_gone();
  if (service.stopping) throw shutting_down();
  job.wait(kPatience);
}

void await_end(const Service& service, const HttpRequest& http, Job& job) {
  while (!job.finished()) {
    await_news(service, http.is_closed, job);
    throw_if_failed(job.outputs());
  }
}

Activity::Entry submit(Service& service, std::vector<Request> requests, Delivery delivery,
                       const Reply& reply) {
  return {service.activity, [&] { return service.engine.submit(std::move(requests), delivery); },
          std::bind_front(&Reply::id, &reply)};
}

HttpResponse event_stream(std::function<void(const HttpResponse::Write&)> stream) {
  return {.content_type = "text/event-stream",
          .stream = std::move(stream),
          // The second keeps nginx from buffering the events.
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
}

// Sends a job's tokens as they come, each in an event of its own however many have come at once.
class Streamer {
 public:
  Streamer(Service& service, const HttpRequest& http, std::vector<Request> requests,
           std::shared_ptr<Reply> reply)
      : service_(service),
        is_closed_(http.is_closed),
        reply_(std::move(reply)),
        entry_(submit(service, std::move(requests), Delivery::kEachToken, *reply_)),
        sent_(job_.outputs().size()) {}

  void run(const HttpResponse::Write& write) {
    Events events(write);
    try {
      send_all(events);
    } catch (const std::exception& error) {
      reply_->fail_stream(failure_of(error), events);
    }
    events.flush();
  }

 private:
  struct Sent {
    size_t tokens = 0;
    bool all = false;
  };

  void send_all(Events& events) {
    reply_->begin_stream(events);
    while (!job_.finished()) {
      if (events.unsent_size() == 0 && Clock::now() - last_sent_ >= kLongestSilence)
        reply_->keep_alive(events);
      if (events.unsent_size() > 0) flush(events);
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
      if (events.unsent_size() >= kFlushBytes) flush(events);
    }
  }

  void flush(Events& events) {
    if (!events.flush()) throw client_gone();
    last_sent_ = Clock::now();
  }

  Service& service_;
  std::function<bool()> is_closed_;
  Clock::time_point submitted_ = Clock::now();
  Clock::time_point last_sent_ = submitted_;
  std::shared_ptr<Reply> reply_;
  Activity::Entry entry_;
  Job& job_ = entry_.job;
  std::vector<Sent> sent_;
};

}  // namespace

std::string_view Piece::text() const {
  const auto text_before = [&](size_t token) { return token == 0 ? 0 : output.tokens[token - 1].text_end; };
  return std::string_view(output.text).substr(text_before(begin), text_before(end) - text_before(begin));
}

void Events::add(const Json& event) { unsent_.append("data: ").append(json_text(event)).append("\n\n"); }

void Events::add_typed(const Json& event) {
  unsent_.append("event: ").append(event["type"].get_ref<const std::string&>()).append("\n");
  add(event);
}

// A comment would do, but some benchmark clients parse every line that is not empty as JSON.
void Reply::keep_alive(Events& events) { events.add_raw("\n"); }

void Reply::end_stream(std::span<const Output> /*outputs*/, Events& events) { events.add_raw(kDone); }

void Reply::fail_stream(const Failure& failure, Events& events) {
  events.add(openai_error(failure));
  events.add_raw(kDone);
}

HttpError client_gone() { return {499, "the client has closed the connection"}; }

void throw_if_aborted(const Output& output) {
  if (output.aborted()) throw HttpError(499, "the request was aborted");
}

Json matched_stop(const Output& output) {
  if (output.finish.reason == Finish::Reason::kStopToken) return output.tokens.back().id;
  return output.finish.reason == Finish::Reason::kStopString ? Json(output.finish.detail) : Json();
}

void run_unanswered(Service& service, const HttpRequest& http, Request request) {
  Activity::Entry entry(service.activity,
                        [&] { return service.engine.submit({std::move(request)}, Delivery::kWhenFinished); },
                        {});
  await_end(service, http, entry.job);
}

HttpResponse run_and_reply(Service& service, const HttpRequest& http, std::vector<Request> requests,
                           bool stream, std::shared_ptr<Reply> reply) {
  if (stream) {
    return event_stream(std::bind_front(
        &Streamer::run, std::make_shared<Streamer>(service, http, std::move(requests), std::move(reply))));
  }
  const Clock::time_point submitted = Clock::now();
  Activity::Entry entry = submit(service, std::move(requests), Delivery::kWhenFinished, *reply);
  await_end(service, http, entry.job);
  service.metrics.observe(entry.job.outputs(), submitted);
  return json_response(reply->whole(entry.job.outputs()));
}

HttpResponse failed_stream(std::shared_ptr<Reply> reply, Failure failure) {
  return event_stream(
      [reply = std::move(reply), failure = std::move(failure)](const HttpResponse::Write& write) {
        Events events(write);
        reply->begin_stream(events);
        reply->fail_stream(failure, events);
        events.flush();
      });
}

}  // namespace krait
