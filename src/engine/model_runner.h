#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/runner.h"
#include "models/blueprint.h"

namespace krait {

// Unset values are chosen from the model and the machine.
struct RunnerOptions {
  ModelSource model;
  std::optional<int> threads;
  std::optional<int> context_length;
  std::optional<int> max_running_requests;
  std::optional<int> max_step_tokens;  // an upper bound; -1 sets none
  std::optional<int64_t> max_total_tokens;
  std::optional<double> mem_fraction;  // of the available memory, for weights, KV and states together
};

struct RunnerPlan {
  std::string family;
  int threads = 0;
  RunnerLimits limits;
  int trained_context_length = 0;
  ModelFootprint footprint;
  size_t working_bytes = 0;    // activations and logits
  size_t available_bytes = 0;  // on this machine, now

  // With every slot and page in use.
  size_t most_bytes() const {
    return footprint.weights + working_bytes + footprint.per_slot * limits.slots +
           footprint.per_page * limits.pages;
  }
};

// Reads config.json and, if the weights are there, their headers. Throws what ModelRunner would for a
// checkpoint that is mismatched or does not fit in memory.
RunnerPlan plan_runner(const RunnerOptions& options);

// A model on the CPU.
class ModelRunner final : public Runner {
 public:
  // Loads the weights, and logs what it loaded.
  explicit ModelRunner(const RunnerOptions& options);

  const RunnerPlan& plan() const { return plan_; }
  std::string device_description() const { return device_->description(); }
  size_t streamed_bytes(int tokens) const { return blueprint_.streamed_bytes(tokens); }
  DeviceLimits measure_limits() { return blueprint_.measure_limits(*device_); }

  const RunnerLimits& limits() const override { return plan_.limits; }
  void run(const Step& step, std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) override;

 private:
  Blueprint blueprint_;
  RunnerPlan plan_;
  std::unique_ptr<Device> device_;
  Pool hidden_;  // the rows that need logits
  Pool logits_;
};

}  // namespace krait
