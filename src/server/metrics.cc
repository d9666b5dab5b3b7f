#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <mutex>

namespace krait {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

// The registry makes a metric when it is first named, and finds it after that.
struct Metrics::State {
  template <class Metric, class Builder, class... Args>
  Metric& metric(Builder builder, const char* name, const char* help, const Args&... args) {
    return builder.Name(std::string("sglang:") + name).Help(help).Register(registry).Add(labels, args...);
  }

  Histogram& latency(const char* name, const char* help) {
    const Histogram::BucketBoundaries bounds = {0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1,
                                                2,     5,     10,   20,   50,   100, 200, 500};
    return metric<Histogram>(prometheus::BuildHistogram(), name, help, bounds);
  }

  void set_gauge(const char* name, const char* help, double value) {
    metric<Gauge>(prometheus::BuildGauge(), name, help).Set(value);
  }

  void set_counter(const char* name, const char* help, double value) {
    Counter& counter = metric<Counter>(prometheus::BuildCounter(), name, help);
    counter.Increment(value - counter.Value());
  }

  prometheus::Labels labels;
  prometheus::Registry registry{prometheus::Registry::InsertBehavior::Merge};
  std::mutex scrape_mutex;
  Counter& finished =
      metric<Counter>(prometheus::BuildCounter(), "num_requests_total", "Sequences that have finished.");
  Histogram& first_token =
      latency("time_to_first_token_seconds", "From a sequence's submission to its first token.");
  Histogram& whole = latency("e2e_request_latency_seconds", "From submission to the last token.");
};

Metrics::Metrics(const std::string& model_name) : state_(new State{.labels = {{"model_name", model_name}}}) {}

Metrics::~Metrics() = default;

void Metrics::observe(std::span<const Output> outputs, Clock::time_point submitted) {
  for (const Output& output : outputs) {
    state_->finished.Increment();
    state_->first_token.Observe(seconds(output.first_token_time - submitted));
    state_->whole.Observe(seconds(Clock::now() - submitted));
  }
}

std::string Metrics::scrape(const Engine& engine) {
  State& state = *state_;
  const std::scoped_lock lock(state.scrape_mutex);
  const EngineStats stats = engine.stats();
  const double pages = engine.limits().pages;
  const double used_pages = stats.load.used_pages;
  state.set_gauge("num_running_reqs", "Sequences that hold a slot.", stats.load.running);
  state.set_gauge("num_queue_reqs", "Sequences that wait for a slot or for pages.", stats.load.queued);
  state.set_gauge("num_used_tokens", "Positions in the KV pages in use.", used_pages * kPageTokens);
  state.set_gauge("max_total_num_tokens", "Positions in all KV pages.", pages * kPageTokens);
  state.set_gauge("token_usage", "The share of KV pages in use.", used_pages / pages);
  state.set_counter("prompt_tokens_total", "Prompt tokens read.", stats.tokens.prompt);
  state.set_counter("generation_tokens_total", "Tokens generated.", stats.tokens.generated);
  state.set_counter("num_aborted_requests_total", "Sequences cancelled.", stats.cancelled);
  state.set_counter("num_retracted_requests_total", "Preemptions for want of KV pages.", stats.preemptions);
  return prometheus::TextSerializer().Serialize(state.registry.Collect());
}

}  // namespace krait
