#include "cli/engine_options.h"

#include "cli/model_options.h"
#include "engine/model_identity.h"

namespace krait {

RunnerOptions serving_runner_options(const ServeOptions& options, const std::filesystem::path& checkpoint,
                                     HubFetch fetch) {
  RunnerOptions runner = runner_options(options, checkpoint);
  runner.model.precision.state.rollback = options.speculation.drafts;
  runner.model.mtp = options.speculation.algorithm == SpeculationAlgorithm::kMtp;
  if (options.draft_model_path) {
    ServeOptions draft = options;
    draft.revision = options.draft_model_revision;
    runner.draft_model = {.checkpoint = find_checkpoint(*options.draft_model_path, draft, fetch),
                          .precision = runner.model.precision,
                          .dummy = runner.model.dummy,
                          .on_gpu = runner.model.on_gpu};
    runner.draft_model->precision.scheme = {};
  }
  runner.max_states = options.cache.max_states;
  runner.caches_prefixes = options.cache.enabled;
  runner.int8_snapshots = options.cache.int8_snapshots;
  return runner;
}

// Models of one family may differ in the special tokens that they add at the end.
void check_draft_vocabulary(const RunnerOptions& runner, const Tokenizer& tokenizer) {
  if (!runner.draft_model || runner.draft_model->dummy) return;
  const Tokenizer draft = Tokenizer::from_checkpoint(runner.draft_model->checkpoint);
  const auto size = static_cast<TokenId>(std::max(tokenizer.size(), draft.size()));
  constexpr int kMostAddedTokens = 512;
  for (TokenId token = 0; token < size; ++token) {
    const std::string_view own = tokenizer.token_bytes(token);
    const std::string_view other = draft.token_bytes(token);
    const bool is_added = (own.empty() || other.empty()) && token >= size - kMostAddedTokens;
    if (own == other || is_added || (tokenizer.is_special(token) && draft.is_special(token))) continue;
    throw Error(
        "the draft model has another vocabulary: token {} is {:?} there and {:?} in the model; use a smaller "
        "model "
        "of the same family, or --speculative-algorithm NGRAM, which works with every model",
        token, other, own);
  }
}

CacheOptions cache_options(const ServeOptions& options, const RunnerOptions& runner,
                           const RunnerLimits& limits) {
  const CacheFlags& flags = options.cache;
  CacheOptions cache{.enabled = flags.enabled};
  // A snapshot ends a prompt's step, and short steps waste a GPU.
  if (runner.gpu) cache.interval = std::max(cache.interval, limits.max_step_tokens);
  cache.interval = flags.track_interval.value_or(cache.interval);
  cache.max_states = flags.max_states.value_or(cache.max_states);
  cache.max_states_per_path = flags.max_states_per_path.value_or(cache.max_states_per_path);
  if (flags.disk_folder) cache.disk = {*flags.disk_folder, flags.disk_bytes, model_identity(runner)};
  return cache;
}

}  // namespace krait
