#include "engine/model_runner.h"

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/units.h"

namespace krait {
namespace {

constexpr int kLogitRows = 64;  // at a time: a row of logits can be a megabyte
constexpr int kDefaultSlots = 64;
constexpr int kDefaultStepTokens = 512;
constexpr int kMaxStepTokens = 2048;  // longer steps only cost a CPU memory and cache misses
constexpr double kDefaultMemoryFraction = 0.9;

size_t logit_bytes(int width) { return sizeof(float) * Rows::row_stride(width) * kLogitRows; }

// Shares what the weights leave between state slots and KV pages.
void divide_memory(const RunnerOptions& options, RunnerPlan& plan) {
  const ModelFootprint& model = plan.footprint;
  RunnerLimits& limits = plan.limits;
  const double fraction = options.mem_fraction.value_or(kDefaultMemoryFraction);
  const auto budget = static_cast<size_t>(static_cast<double>(plan.available_bytes) * fraction);
  const size_t fixed = model.weights + plan.working_bytes;
  const size_t least_pages = ceil_div(options.context_length.value_or(1), kPageTokens);
  if (const size_t least = fixed + model.per_slot + least_pages * model.per_page; least > budget) {
    const bool context_at_fault = fixed + model.per_slot + model.per_page <= budget;
    const bool can_shrink = options.model.precision.quantization != Quantization::kInt4;
    throw Error(
        "not enough memory: one request needs {} ({} of weights), and {:.3g}% of the {} available is {}{}",
        format_bytes(least), format_bytes(model.weights), fraction * 100, format_bytes(plan.available_bytes),
        format_bytes(budget),
        context_at_fault ? "; lower --context-length" : (can_shrink ? "; try --quantization int4" : ""));
  }

  const size_t spare = budget - fixed - least_pages * model.per_page;
  const size_t state_share = options.max_running_requests ? spare : spare / 2;
  limits.slots = static_cast<int>(std::clamp<size_t>(state_share / std::max<size_t>(model.per_slot, 1), 1,
                                                     options.max_running_requests.value_or(kDefaultSlots)));

  const int context = options.context_length.value_or(plan.trained_context_length);
  const int64_t wanted_tokens = std::min(options.max_total_tokens.value_or(INT32_MAX),
                                         int64_t{limits.slots} * round_up<int64_t>(context, kPageTokens));
  const size_t fitting_pages =
      (budget - fixed - limits.slots * model.per_slot) / std::max<size_t>(model.per_page, 1);
  const size_t wanted_pages = ceil_div<int64_t>(std::min<int64_t>(wanted_tokens, 1 << 30), kPageTokens);
  limits.pages = static_cast<int>(std::min(wanted_pages, fitting_pages));
  limits.context_length = std::min(context, limits.pages * kPageTokens);
}

RunnerPlan make_plan(const RunnerOptions& options, const Blueprint& blueprint) {
  const ModelSizes& sizes = blueprint.model().sizes();
  const int step_tokens = options.max_step_tokens.value_or(kDefaultStepTokens);
  RunnerPlan plan{
      .family = blueprint.family(),
      .threads = options.threads.value_or(default_thread_count()),
      .limits = {.vocab_size = sizes.vocab,
                 .max_step_tokens = step_tokens < 0 ? kMaxStepTokens : std::min(step_tokens, kMaxStepTokens)},
      .trained_context_length = sizes.context_length,
      .footprint = blueprint.footprint(),
      .available_bytes = available_memory()};
  // The device keeps a packed copy of a product's input, which at most doubles the activations.
  plan.working_bytes = 2 * plan.footprint.per_row * plan.limits.max_step_tokens + logit_bytes(sizes.vocab);
  divide_memory(options, plan);
  return plan;
}

}  // namespace

RunnerPlan plan_runner(const RunnerOptions& options) {
  return make_plan(options, Blueprint(options.model, Blueprint::Weights::kIfPresent));
}

ModelRunner::ModelRunner(const RunnerOptions& options)
    : blueprint_(options.model, Blueprint::Weights::kRequired),
      plan_(make_plan(options, blueprint_)),
      device_(make_cpu_device(plan_.threads)),
      hidden_{.data = device_->allocate(logit_bytes(blueprint_.model().sizes().hidden))},
      logits_{.data = device_->allocate(logit_bytes(plan_.limits.vocab_size))} {
  const RunnerLimits& limits = plan_.limits;
  const spdlog::stopwatch since_start;
  spdlog::stopwatch since_report;
  blueprint_.load(*device_, limits.pages, limits.slots, limits.max_step_tokens, [&](double share) {
    if (since_report.elapsed().count() < 3) return;
    spdlog::info("loading weights: {:.0f}%", share * 100);
    since_report.reset();
  });
  spdlog::info("loaded {} ({} of weights) in {:.1f} s on {}", plan_.family,
               format_bytes(plan_.footprint.weights), since_start, device_->description());
  spdlog::info("context of {} tokens, up to {} running requests; memory grows with use, to at most {}",
               limits.context_length, limits.slots, format_bytes(plan_.most_bytes()));
  if (limits.context_length > plan_.trained_context_length) {
    spdlog::warn("the model was made for {} tokens; expect poor answers past that",
                 plan_.trained_context_length);
  }
}

void ModelRunner::run(const Step& step, std::span<const TokenQuery> queries,
                      std::span<TokenLogprob> answers) {
  const Model& model = blueprint_.model();
  device_->begin_step(step);
  const Rows all_hidden = model.forward(*device_, static_cast<int>(step.tokens.size()));
  for (size_t first = 0; first < queries.size(); first += kLogitRows) {
    const int count = static_cast<int>(std::min<size_t>(kLogitRows, queries.size() - first));
    const Rows hidden = hidden_.rows(count, all_hidden.width);
    const Rows logits = logits_.rows(count, plan_.limits.vocab_size);
    device_->gather(all_hidden, queries.subspan(first, count), hidden);
    model.compute_logits(*device_, hidden, logits);
    device_->choose_tokens(logits, queries.subspan(first, count), answers.subspan(first, count));
  }
}

}  // namespace krait
