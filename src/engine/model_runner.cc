#include "engine/model_runner.h"

#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "base/error.h"
#include "base/units.h"

namespace krait {

ModelRunner::ModelRunner(const RunnerOptions& options)
    : models_(options, Blueprint::Weights::kRequired),
      plan_(plan_runner(options, models_)),
      device_(options.gpu ? options.gpu->open(options.model.precision.compute == ComputeType::kFloat32 ||
                                              options.model.precision.deterministic)
                          : make_cpu_device(plan_.threads)),
      drafter_(models_.draft ? &models_.draft->model() : models_.target.model().mtp_head()) {
  if (!plan_.shortage.empty()) throw Error("{}", plan_.shortage);
  const RunnerLimits& limits = plan_.limits;
  const int hidden =
      std::max(models_.target.model().sizes().hidden, drafter_ != nullptr ? drafter_->sizes().hidden : 0);
  hidden_.data = device_->allocate(plan_.logit_bytes(hidden));
  logits_.data = device_->allocate(plan_.logit_bytes(limits.vocab_size));
  if (drafter_ != nullptr) draft_vocabulary_.emplace(std::min(limits.vocab_size, drafter_->sizes().vocab));

  const spdlog::stopwatch since_start;
  load(options.int8_snapshots);
  spdlog::info("loaded {} ({} of weights) in {:.1f} s on {}", plan_.family,
               format_bytes(plan_.footprint.weights), since_start, device_->description());
  spdlog::info("context of {} tokens, up to {} running requests; memory {} {}", limits.context_length,
               limits.slots, options.gpu ? "taken:" : "grows with use, to at most",
               format_bytes(plan_.most_bytes()));
  if (options.model.dummy)
    spdlog::warn("the weights are random, as --load-format dummy asks; answers mean nothing");
  if (limits.context_length > plan_.trained_context_length) {
    spdlog::warn("the model was made for {} tokens; expect poor answers past that",
                 plan_.trained_context_length);
  }
  if (options.caches_prefixes &&
      limits.memory.snapshot_pages >= limits.memory.pages + (limits.memory.has_kv ? 0 : 1)) {
    spdlog::warn("no prefix can be kept in memory: a snapshot takes {}, and the budget is {}",
                 format_bytes(plan_.snapshot_bytes), format_bytes(plan_.pool_bytes()));
  }
}

// The draft model's part of a page or slot follows the target's.
void ModelRunner::load(bool int8_snapshots) {
  allocate(*device_, plan_.limits);
  spdlog::stopwatch since_report;
  const auto report = [&](double share) {
    if (since_report.elapsed().count() < 3) return;
    spdlog::info("loading weights: {:.0f}%", share * 100);
    since_report.reset();
  };
  Strided page_parts = pages();
  Strided slot_parts = slots();
  std::vector<const SlotPool*> pools;
  for (Blueprint* model : {&models_.target, models_.draft ? &*models_.draft : nullptr}) {
    if (model == nullptr) continue;
    model->load(*device_, page_parts, slot_parts, plan_.limits.max_step_tokens, report);
    page_parts.first += model->footprint().per_page;
    slot_parts.first += model->footprint().per_slot;
    for (const SlotPool& pool : model->slot_pools()) pools.push_back(&pool);
  }
  if (int8_snapshots) use_int8_snapshots(std::move(pools));
}

void ModelRunner::run(const Step& step, std::span<const TokenQuery> queries,
                      std::span<TokenLogprob> answers) {
  const Model& model = models_.target.model();
  if (draft_vocabulary_) draft_vocabulary_->see(step.tokens);
  device_->begin_step(step);
  const Rows hidden = model.forward(*device_, static_cast<int>(step.tokens.size()));
  finite_.resize(step.sequences.size());
  device_->check_finite(hidden, finite_);
  answer(model, hidden, nullptr, queries, answers);
  device_->wait();
}

void ModelRunner::draft(const Step& step, std::span<const TokenQuery> queries,
                        std::span<TokenLogprob> answers) {
  // Two models of one vocabulary may pad it differently.
  draft_tokens_.assign(step.tokens.begin(), step.tokens.end());
  for (TokenId& token : draft_tokens_) token = std::min(token, drafter_->sizes().vocab - 1);
  device_->begin_step({draft_tokens_, step.sequences});
  const Rows hidden = drafter_->forward(*device_, static_cast<int>(step.tokens.size()));
  answer(*drafter_, hidden, &*draft_vocabulary_, queries, answers);
  for (TokenLogprob& drawn : answers) {
    if (drawn.token != kNoToken) drawn.token = draft_vocabulary_->token_at(drawn.token);
  }
}

void ModelRunner::answer(const Model& model, Rows all_hidden, const DraftVocabulary* vocabulary,
                         std::span<const TokenQuery> queries, std::span<TokenLogprob> answers) {
  for (size_t first = 0; first < queries.size(); first += plan_.logit_rows) {
    const int count = static_cast<int>(std::min<size_t>(plan_.logit_rows, queries.size() - first));
    LinearOp head =
        model.head(hidden_.rows(count, all_hidden.width),
                   logits_.rows(count, vocabulary != nullptr ? vocabulary->size() : plan_.limits.vocab_size));
    if (vocabulary != nullptr) head.panels = vocabulary->panels();
    device_->gather(all_hidden, queries.subspan(first, count), head.input);
    device_->linear(head);
    device_->choose_tokens(head.output, queries.subspan(first, count), answers.subspan(first, count));
  }
}

}  // namespace krait
