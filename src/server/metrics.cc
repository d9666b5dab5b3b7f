#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <mutex>
#include <numeric>

namespace krait {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

double ratio(int64_t part, int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

}  // namespace

// The registry makes a metric when it is first named, and finds it after that. A name without a prefix is
// SGLang's.
struct Metrics::State {
  template <class Metric, class Builder, class... Args>
  Metric& metric(Builder builder, const char* name, const char* help, prometheus::Labels own,
                 const Args&... args) {
    own.insert(labels.begin(), labels.end());
    const bool is_prefixed = std::string_view(name).starts_with("krait:");
    return builder.Name(std::string(is_prefixed ? "" : "sglang:") + name)
        .Help(help)
        .Register(registry)
        .Add(own, args...);
  }

  Histogram& latency(const char* name, const char* help) {
    const Histogram::BucketBoundaries bounds = {0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1,
                                                2,     5,     10,   20,   50,   100, 200, 500};
    return metric<Histogram>(prometheus::BuildHistogram(), name, help, {}, bounds);
  }

  void set_gauge(const char* name, const char* help, double value) {
    metric<Gauge>(prometheus::BuildGauge(), name, help, {}).Set(value);
  }

  void set_counter(const char* name, const char* help, double value, const prometheus::Labels& own = {}) {
    Counter& counter = metric<Counter>(prometheus::BuildCounter(), name, help, own);
    counter.Increment(value - counter.Value());
  }

  void set_cache(const EngineStats& stats, const MemoryShape& memory) {
    const auto& [matched, reused] = stats.reuse;
    const auto page_bytes = static_cast<double>(memory.page_bytes);
    set_counter("cached_tokens_total", "Prompt tokens that were not computed again.", reused);
    set_gauge("cache_hit_rate", "Their share of all prompt tokens.", ratio(reused, stats.tokens.prompt));
    set_counter("krait:matched_tokens_total", "Prompt tokens that the cache had seen, reused or not.",
                matched);
    set_counter("krait:computed_tokens_total", "Tokens that the model has read, less drafts.",
                stats.tokens.computed);
    set_gauge("krait:pool_bytes", "The budget for KV and snapshots.", memory.pages * page_bytes);
    set_gauge("krait:cache_bytes", "Of that, what only the cache holds.", stats.cache.pages * page_bytes);
    set_gauge("krait:snapshots", "Recurrent states in the cache.", stats.cache.snapshots);
    set_counter("krait:snapshots_evicted_total", "Snapshots given up.", stats.cache.evicted_snapshots);
    set_counter("krait:snapshots_skipped_total", "Snapshots that found no room.",
                stats.cache.skipped_snapshots);
    set_gauge("krait:disk_bytes", "In the disk cache.", stats.disk.bytes);
    set_counter("krait:disk_files_written_total", "Files stored.", stats.disk.files_written);
    set_counter("krait:disk_files_read_total", "Files reused.", stats.disk.files_read);
    set_counter("krait:disk_failures_total", "Files not written, or not sound when read.",
                stats.disk.failures);
  }

  void set_speculation(const SpeculationStats& stats, int positions) {
    const int64_t accepted = std::reduce(stats.accepted.begin(), stats.accepted.end());
    set_gauge("spec_accept_length", "Tokens for each step of a sequence.",
              ratio(stats.steps + accepted, stats.steps));
    set_gauge("spec_accept_rate", "The share of drafts that were right.",
              ratio(accepted, std::reduce(stats.drafted.begin(), stats.drafted.end())));
    for (int i = 0; i < positions; ++i) {
      const prometheus::Labels position = {{"position", std::to_string(i + 1)}};
      set_counter("krait:drafts_total", "Drafts verified, by place in the chain.", stats.drafted[i],
                  position);
      set_counter("krait:drafts_accepted_total", "Of those, the right ones.", stats.accepted[i], position);
    }
  }

  prometheus::Labels labels;
  prometheus::Registry registry{prometheus::Registry::InsertBehavior::Merge};
  std::mutex scrape_mutex;
  Counter& finished =
      metric<Counter>(prometheus::BuildCounter(), "num_requests_total", "Sequences that have finished.", {});
  Histogram& first_token =
      latency("time_to_first_token_seconds", "From a sequence's submission to its first token.");
  Histogram& whole = latency("e2e_request_latency_seconds", "From submission to the last token.");
};

Metrics::Metrics(const std::string& model_name) : state_(new State{.labels = {{"model_name", model_name}}}) {}

Metrics::~Metrics() = default;

void Metrics::observe(std::span<const Output> outputs, Clock::time_point submitted) {
  for (const Output& output : outputs) {
    if (output.aborted()) continue;
    state_->finished.Increment();
    state_->first_token.Observe(seconds(output.first_token_time - submitted));
    state_->whole.Observe(seconds(Clock::now() - submitted));
  }
}

std::string Metrics::scrape(const Engine& engine) {
  State& state = *state_;
  const std::scoped_lock lock(state.scrape_mutex);
  const EngineStats stats = engine.stats();
  const double pages = engine.limits().memory.pages;
  const double used_pages = stats.load.used_pages;
  state.set_gauge("num_running_reqs", "Sequences that hold a slot.", stats.load.running);
  state.set_gauge("num_queue_reqs", "Sequences that wait for a slot or for pages.", stats.load.queued);
  state.set_gauge("num_used_tokens", "Positions in the KV pages in use.", used_pages * kPageTokens);
  state.set_gauge("max_total_num_tokens", "Positions in all KV pages.", pages * kPageTokens);
  state.set_gauge("token_usage", "The share of KV pages in use.", used_pages / std::max(pages, 1.0));
  state.set_counter("prompt_tokens_total", "Prompt tokens read.", stats.tokens.prompt);
  state.set_counter("generation_tokens_total", "Tokens generated.", stats.tokens.generated);
  state.set_counter("num_aborted_requests_total", "Sequences cancelled.", stats.cancelled);
  state.set_counter("num_retracted_requests_total", "Preemptions for want of KV pages.", stats.preemptions);
  state.set_cache(stats, engine.limits().memory);
  state.set_speculation(stats.speculation, engine.limits().rollback);
  return prometheus::TextSerializer().Serialize(state.registry.Collect());
}

}  // namespace krait
