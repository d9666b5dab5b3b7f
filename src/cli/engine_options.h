#pragma once

#include <filesystem>

#include "checkpoint/hub.h"
#include "engine/engine.h"
#include "engine/runner_plan.h"
#include "launch/serve_options.h"

namespace krait {

// The runner of a server: with its cache, and its draft model or head. `fetch` is how much of a draft model
// to get.
RunnerOptions serving_runner_options(const ServeOptions& options, const std::filesystem::path& checkpoint,
                                     HubFetch fetch);

// Throws unless the draft model, if there is one, means the same by each token.
void check_draft_vocabulary(const RunnerOptions& runner, const Tokenizer& tokenizer);

// With a disk tier, this reads the checkpoint through.
CacheOptions cache_options(const ServeOptions& options, const RunnerOptions& runner,
                           const RunnerLimits& limits);

}  // namespace krait
