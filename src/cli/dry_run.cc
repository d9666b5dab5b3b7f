#include "cli/dry_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "cli/engine_options.h"
#include "cli/model_options.h"
#include "engine/engine.h"
#include "launch/text.h"

namespace krait {
namespace {

void print_settings(const ServeOptions& options, const RunnerPlan& plan, bool on_gpu) {
  std::vector<GivenSetting> rest = options.given;
  std::erase_if(rest, [](const GivenSetting& given) { return given.flag == "--dry-run"; });
  const auto print = [](std::string_view flag, std::string_view value, std::string_view origin) {
    fmt::print("  {:<34}{:<22}  {}\n", flag, value, origin);
  };
  // The value in effect, and what was asked for if that reads otherwise.
  const auto resolved = [&](std::string_view flag, const auto& value, std::string origin) {
    const std::string text = launch::printable(fmt::to_string(value));
    if (const auto given = std::ranges::find(rest, flag, &GivenSetting::flag); given != rest.end()) {
      origin = given->value == text ? given->origin : fmt::format("{}, as {}", given->origin, given->value);
      rest.erase(given);
    }
    print(flag, text, origin);
  };
  const auto as_given = [&](std::string_view flag, std::string_view fallback) {
    const auto given = std::ranges::find(rest, flag, &GivenSetting::flag);
    resolved(flag, given == rest.end() ? std::string(fallback) : given->value, "default");
  };

  fmt::print("\nSettings\n");
  const RunnerLimits& limits = plan.limits;
  resolved("--model-path", options.model_path, "");
  resolved("--served-model-name", options.served_model_name.value_or(options.model_path), "the model's path");
  resolved("--host", options.host, "default");
  resolved("--port", options.port, "default");
  as_given("--api-key", "none");
  resolved("--device", on_gpu ? "cuda" : "cpu", "this machine");
  as_given("--dtype", "auto");
  as_given("--quantization", "none");
  as_given("--kv-cache-dtype", "auto");
  resolved("--context-length", limits.context_length,
           limits.context_length == plan.trained_context_length
               ? "config.json"
               : fmt::format("what the KV cache holds; config.json has {}", plan.trained_context_length));
  resolved("--max-running-requests", limits.slots, "default, within the memory");
  resolved("--max-queued-requests", options.max_queued_requests.value_or(kDefaultMaxQueued), "default");
  resolved("--chunked-prefill-size", limits.max_step_tokens, "default");
  if (limits.memory.has_kv)
    resolved("--max-total-tokens", int64_t{limits.memory.pages} * kPageTokens, "a share of the free memory");
  constexpr const char* kStateTypes[] = {"float32", "float16", "bfloat16"};
  constexpr const char* kAlgorithms[] = {"NONE", "NGRAM", "NEXTN", "STANDALONE"};
  const StateFormat& state = options.precision.state;
  resolved("--mamba-ssm-dtype", kStateTypes[fmt::underlying(state.type)],
           state.type == DType::kF32 ? "default" : "stochastic rounding");
  resolved("--linear-replayssm-cache-len", state.ring_length, "default");
  resolved("--speculative-algorithm", kAlgorithms[fmt::underlying(options.speculation.algorithm)], "default");
  resolved("--speculative-num-steps", options.speculation.drafts,
           options.speculation.adaptive ? "at most; it adapts" : "the other speculative flags");
  resolved("--threads", plan.threads, "this machine");
  as_given("--sampling-defaults", "model");
  for (const GivenSetting& given : rest)
    print(given.flag, given.value.empty() ? "on" : given.value, given.origin);
}

void print_memory(const RunnerPlan& plan, const std::optional<Accelerator>& gpu) {
  const auto print = [](std::string_view what, size_t bytes, std::string_view note) {
    fmt::print("  {:<32}{:>10}{}{}\n", what, format_bytes(bytes), note.empty() ? "" : "  ", note);
  };
  const ModelFootprint& footprint = plan.footprint;
  fmt::print("\nMemory{}\n", gpu ? " of the " + gpu->name : "");
  print("Weights", footprint.weights, "");
  print("Activations and logits", plan.working_bytes, "");
  print("Recurrent state", footprint.per_slot * plan.limits.slots,
        fmt::format("{} for each running request", format_bytes(footprint.per_slot)));
  print("KV cache and snapshots", plan.pool_bytes(),
        fmt::format("{} for each token, {} for each snapshot", format_bytes(footprint.per_page / kPageTokens),
                    format_bytes(plan.snapshot_bytes)));
  print("At most", plan.most_bytes(),
        gpu ? "all is taken at the start" : "state and KV are taken only as they are used");
  print("Available now", plan.available_bytes, "");
}

}  // namespace

void print_dry_run(const ServeOptions& options) {
  const std::filesystem::path checkpoint = find_checkpoint(options.model_path, options, HubFetch::kConfig);
  const RunnerOptions chosen = serving_runner_options(options, checkpoint, HubFetch::kConfig);
  const RunnerPlan plan = plan_runner(chosen, Blueprints(chosen, Blueprint::Weights::kIfPresent));
  fmt::print("Model: {}, from {}\n", plan.family, launch::printable(checkpoint.string()));
  print_settings(options, plan, chosen.gpu.has_value());
  print_memory(plan, chosen.gpu);
  if (!plan.shortage.empty()) fmt::print("\nThis machine cannot serve it: {}\n", plan.shortage);
}

}  // namespace krait
