#include "engine/runner_plan.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/cpu_device.h"
#include "base/machine.h"
#include "base/units.h"

namespace krait {
namespace {

constexpr size_t kMaxPages = (1 << 30) / kPageTokens;
constexpr double kDefaultMemoryFraction = 0.9;
// A cache fills whatever it is given, so on the host by default it gets a share of what the weights leave
// free: the first, or up to the second if one full context and a few snapshots need more.
constexpr double kLeastPoolShare = 1.0 / 3;
constexpr double kMostPoolShare = 0.75;
constexpr int kLeastSnapshots = 4;

// What suits a device, where no flag says otherwise.
struct DeviceSizes {
  int slots = 64;
  int step_tokens = 512;
  int most_step_tokens = 2048;  // longer steps only cost a CPU memory and cache misses
  int logit_rows = 64;
  int shared_prefill_tokens = kSharedPrefillTokens;
  size_t reserve_bytes = 0;  // for the back end's own use
};

// A step of a GPU costs little more for thousands of tokens than for one, most of all with experts.
DeviceSizes sizes_for(const RunnerOptions& options) {
  if (!options.gpu) return {};
  constexpr size_t kBytesPerStepToken = 8 << 20;  // 8192 tokens with 80 GB, 2048 with 24 GB
  const size_t free_bytes = options.gpu->free_bytes;
  const auto tokens =
      static_cast<int>(std::clamp<size_t>(std::bit_floor(free_bytes / kBytesPerStepToken), 512, 8192));
  return {.slots = 256,
          .step_tokens = tokens,
          .most_step_tokens = 4 * tokens,
          .logit_rows = std::max(tokens / 16, 64),
          .shared_prefill_tokens = tokens / 4,
          .reserve_bytes = free_bytes / 64};
}

MemoryShape shape_pages(const RunnerPlan& plan) {
  const ModelFootprint& model = plan.footprint;
  const bool has_kv = model.per_page > 0 || model.per_slot == 0;
  const size_t page_bytes = has_kv ? std::max<size_t>(model.per_page, 1) : plan.snapshot_bytes;
  return {.page_bytes = page_bytes,
          .slot_bytes = model.per_slot,
          .snapshot_pages = static_cast<int>(ceil_div(plan.snapshot_bytes, page_bytes)),
          .has_kv = has_kv};
}

// For one full context and a few snapshots.
size_t ample_pages(const RunnerOptions& options, const MemoryShape& memory, int context) {
  return memory.pages_for(std::min(context, 1 << 30)) +
         (options.caches_prefixes ? kLeastSnapshots * memory.snapshot_pages : 0);
}

size_t wanted_pages(const RunnerOptions& options, const RunnerPlan& plan, int context, size_t free_bytes) {
  const MemoryShape& memory = plan.limits.memory;
  const size_t context_pages = memory.pages_for(std::min(context, 1 << 30));
  const size_t unshared = context_pages * plan.limits.slots;
  const bool has_token_limit = options.max_total_tokens && memory.has_kv;
  const size_t most =
      has_token_limit ? ceil_div<uint64_t>(*options.max_total_tokens, kPageTokens) : kMaxPages;
  if (!options.caches_prefixes) return std::min(most, unshared);
  if (has_token_limit || options.mem_fraction || options.gpu) return most;
  const auto share = [&](double part) {
    return static_cast<size_t>(part * static_cast<double>(free_bytes)) / memory.page_bytes;
  };
  const size_t pages =
      std::clamp(ample_pages(options, memory, context), share(kLeastPoolShare), share(kMostPoolShare));
  return std::max<size_t>(pages, options.context_length ? context_pages : memory.pages_for(1));
}

// Shares what the weights leave between slots and pages.
void divide_memory(const RunnerOptions& options, bool is_quantized, RunnerPlan& plan) {
  const ModelFootprint& model = plan.footprint;
  RunnerLimits& limits = plan.limits;
  MemoryShape& memory = limits.memory = shape_pages(plan);
  memory.is_committed = options.gpu.has_value();
  const double fraction = options.mem_fraction.value_or(kDefaultMemoryFraction);
  auto budget = static_cast<size_t>(static_cast<double>(plan.available_bytes) * fraction);
  // As in SGLang, a GPU's working memory comes out of what the fraction leaves.
  const size_t beside = options.gpu ? std::min(plan.working_bytes, plan.available_bytes - budget) : 0;
  budget += beside;
  const size_t fixed = model.weights + plan.working_bytes;
  const size_t least_pages = ceil_div<size_t>(options.context_length.value_or(1), kPageTokens);
  if (const size_t least = fixed + model.per_slot + least_pages * model.per_page; least > budget) {
    const bool context_at_fault = fixed + model.per_slot + model.per_page <= budget;
    const bool can_shrink = options.model.precision.quantization != Quantization::kInt4 && !is_quantized;
    plan.shortage = fmt::format(
        "not enough memory{}: one request needs {} ({} of weights), and {:.3g}% of the {} available is {}{}",
        options.gpu ? " on the " + options.gpu->name : "", format_bytes(least - beside),
        format_bytes(model.weights), fraction * 100, format_bytes(plan.available_bytes),
        format_bytes(budget - beside),
        context_at_fault ? "; lower --context-length" : (can_shrink ? "; try --quantization int4" : ""));
    budget = least;
  }

  const size_t spare = budget - fixed - least_pages * model.per_page;
  const int context = options.context_length.value_or(plan.trained_context_length);
  size_t state_share = spare / (options.caches_prefixes ? 3 : 2);
  if (options.max_running_requests) {
    // A number that was meant for a larger machine must not cost the context and the cache all their room.
    const size_t ample = ample_pages(options, memory, context) * memory.page_bytes;
    const size_t set_aside = least_pages * model.per_page;
    state_share = spare - std::min(ample - std::min(ample, set_aside), spare / 3);
  }
  limits.slots =
      static_cast<int>(std::clamp<size_t>(state_share / std::max<size_t>(model.per_slot, 1), 1,
                                          options.max_running_requests.value_or(sizes_for(options).slots)));
  if (model.per_slot > 0) limits.slots = std::min(limits.slots, options.max_states.value_or(limits.slots));

  const size_t fitting_pages = (budget - fixed - limits.slots * model.per_slot) / memory.page_bytes;
  memory.pages = static_cast<int>(
      std::min({wanted_pages(options, plan, context, std::max(plan.available_bytes, budget) - fixed),
                fitting_pages, kMaxPages}));
  limits.context_length = memory.has_kv ? std::min(context, memory.pages * kPageTokens) : context;
}

}  // namespace

Blueprints::Blueprints(const RunnerOptions& options, Blueprint::Weights weights)
    : target(options.model, weights) {
  if (options.draft_model) draft.emplace(*options.draft_model, weights);
}

RunnerPlan plan_runner(const RunnerOptions& options, const Blueprints& models) {
  const ModelSizes& sizes = models.target.model().sizes();
  const DeviceSizes device = sizes_for(options);
  const int step_tokens = options.max_step_tokens.value_or(device.step_tokens);
  RunnerPlan plan{
      .family = models.target.family(),
      .threads = options.threads.value_or(default_thread_count()),
      .limits = {.vocab_size = sizes.vocab,
                 .max_step_tokens = step_tokens < 0 ? device.most_step_tokens
                                                    : std::min(step_tokens, device.most_step_tokens),
                 .rollback = options.model.precision.state.rollback,
                 .shared_prefill_tokens = device.shared_prefill_tokens},
      .logit_rows = device.logit_rows,
      .trained_context_length = sizes.context_length,
      .footprint = models.target.footprint(),
      .available_bytes = options.gpu ? options.gpu->free_bytes : available_memory()};
  ModelFootprint& total = plan.footprint;
  if (models.draft) {
    using Bytes = size_t ModelFootprint::*;
    for (const Bytes part : {&ModelFootprint::weights, &ModelFootprint::per_page, &ModelFootprint::per_slot,
                             &ModelFootprint::per_int8_slot, &ModelFootprint::per_row}) {
      total.*part += models.draft->footprint().*part;
    }
  }
  plan.snapshot_bytes = options.int8_snapshots ? total.per_int8_slot : total.per_slot;
  // The device keeps a packed copy of a product's input, which at most doubles the activations.
  plan.working_bytes = 2 * total.per_row * plan.limits.max_step_tokens + plan.logit_bytes(sizes.vocab) +
                       device.reserve_bytes + (options.int8_snapshots ? total.per_int8_slot : 0);
  divide_memory(options, models.target.is_quantized(), plan);
  return plan;
}

}  // namespace krait
