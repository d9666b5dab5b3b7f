#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/device_memory.h"
#include "engine/runner_plan.h"
#include "engine/speculation/draft_vocabulary.h"

namespace krait {

// A model on a device, perhaps with a draft model or head.
class ModelRunner final : public DeviceMemory {
 public:
  // Loads the weights, and logs what it loaded.
  explicit ModelRunner(const RunnerOptions& options);

  const RunnerPlan& plan() const { return plan_; }
  std::string device_description() const { return device_->description(); }
  size_t streamed_bytes(int tokens) const { return models_.target.streamed_bytes(tokens); }
  DeviceLimits measure_limits() { return models_.target.measure_limits(*device_); }
  bool has_drafter() const { return drafter_ != nullptr; }

  const RunnerLimits& limits() const override { return plan_.limits; }
  void run(const Step& step, std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) override;
  bool is_finite(size_t sequence) const override { return finite_[sequence] != 0; }
  void draft(const Step& step, std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) override;

 private:
  void load(bool int8_snapshots);
  void answer(const Model& model, Rows all_hidden, const DraftVocabulary* vocabulary,
              std::span<const TokenQuery> queries, std::span<TokenLogprob> answers);

  Blueprints models_;
  RunnerPlan plan_;
  std::unique_ptr<Device> device_;
  const Model* drafter_;
  std::optional<DraftVocabulary> draft_vocabulary_;
  Pool hidden_;  // the rows that need logits
  Pool logits_;
  std::vector<uint8_t> finite_;
  std::vector<TokenId> draft_tokens_;
};

}  // namespace krait
