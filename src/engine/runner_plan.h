#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/runner.h"
#include "models/blueprint.h"

namespace krait {

// A device with memory of its own.
struct Accelerator {
  std::string name;
  std::string layout;  // devices that agree in this lay out their pages and slots alike
  size_t free_bytes = 0;
  std::function<std::unique_ptr<Device>(bool exact)> open;
};

// Unset values are chosen from the model and the machine.
struct RunnerOptions {
  ModelSource model;
  std::optional<ModelSource> draft_model;
  std::optional<Accelerator> gpu;  // or else the CPU
  std::optional<int> threads;
  std::optional<int> context_length;
  std::optional<int> max_running_requests;
  std::optional<int> max_step_tokens;  // an upper bound; -1 sets none
  std::optional<int64_t> max_total_tokens;
  std::optional<double> mem_fraction;  // of the available memory, for weights, pages and slots together
  std::optional<int> max_states;       // of a model that has them
  bool caches_prefixes = false;
  bool int8_snapshots = false;
};

struct RunnerPlan {
  std::string family;
  int threads = 0;
  RunnerLimits limits;
  int logit_rows = 0;  // at a time: a row of logits can be a megabyte
  int trained_context_length = 0;
  ModelFootprint footprint;    // with the draft model's memory
  size_t snapshot_bytes = 0;   // before they are rounded up to pages
  size_t working_bytes = 0;    // activations and logits
  size_t available_bytes = 0;  // on the device, now
  std::string shortage;        // if not empty, why even one request does not fit; the plan is then for one

  size_t pool_bytes() const { return limits.memory.page_bytes * limits.memory.pages; }
  size_t logit_bytes(int width) const { return sizeof(float) * Rows::row_stride(width) * logit_rows; }
  // With every slot and page in use.
  size_t most_bytes() const {
    return footprint.weights + working_bytes + footprint.per_slot * limits.slots + pool_bytes();
  }
};

// The models of one runner.
struct Blueprints {
  Blueprints(const RunnerOptions& options, Blueprint::Weights weights);

  Blueprint target;
  std::optional<Blueprint> draft;
};

// Shares out the memory.
RunnerPlan plan_runner(const RunnerOptions& options, const Blueprints& models);

}  // namespace krait
