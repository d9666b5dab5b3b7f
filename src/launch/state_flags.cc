#include "launch/state_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "launch/text.h"

namespace krait::launch {
namespace {

constexpr int kMaxPhiloxRounds = 64;
constexpr int kLeastSoundPhiloxRounds = 5;
constexpr double kMaxDiskGigabytes = 1e6;
constexpr int kMostAdaptiveDrafts = 7;

SpeculationAlgorithm read_algorithm(const FlagReader& flags) {
  using enum SpeculationAlgorithm;
  constexpr std::string_view kFlag = "--speculative-algorithm";
  ServeOptions& options = flags.options();
  const std::optional<std::string> draft_path = flags.text("--speculative-draft-model-path");
  const std::string name = lower_case(flags.text(kFlag).value_or("ngram"));
  if (name == "none") return kNone;
  if (name == "nextn" || name == "eagle") {
    if (name == "nextn" || !draft_path || draft_path == options.model_path) {
      if (draft_path && draft_path != options.model_path)
        flags.differs("--speculative-draft-model-path", "Krait drafts with the model's own MTP head");
      return kMtp;
    }
  } else if (name == "standalone") {
    if (!flags.has("--speculative-draft-model-path"))
      flags.refuse("unsupported-value", kFlag, "it needs --speculative-draft-model-path", "NGRAM");
    options.draft_model_path = draft_path;
    options.draft_model_revision = flags.text("--speculative-draft-model-revision");
    return kStandalone;
  }
  if (name != "ngram") {
    flags.differs(kFlag, "Krait has no such drafter, and uses NGRAM; the output is the same");
  } else if (draft_path) {
    flags.differs("--speculative-draft-model-path",
                  "it is without effect unless --speculative-algorithm is STANDALONE");
  }
  return kNgram;
}

}  // namespace

void read_state_format(const FlagReader& flags) {
  StateFormat& state = flags.options().precision.state;
  constexpr std::string_view kRounding = "--enable-mamba-cache-stochastic-rounding";
  const std::string type =
      flags.text("--mamba-ssm-dtype").value_or(flags.has(kRounding) ? "float16" : "float32");
  if (type == "float16") state.type = DType::kF16;
  if (type == "bfloat16") state.type = DType::kBF16;
  if (type == "float32" && flags.has(kRounding))
    flags.differs(kRounding, "a float32 state needs no rounding");

  constexpr std::string_view kRounds = "--mamba-cache-philox-rounds";
  if (const int64_t rounds = flags.integer(kRounds, 0, kMaxPhiloxRounds).value_or(0); rounds > 0) {
    state.philox_rounds = static_cast<int>(rounds);
    if (rounds < kLeastSoundPhiloxRounds)
      flags.differs(kRounds, "so few rounds make poor noise; use 5 or more");
  }

  constexpr std::string_view kLength = "--linear-replayssm-cache-len";
  const int64_t length = flags.integer(kLength, 1).value_or(state.ring_length);
  state.ring_length = static_cast<int>(std::min<int64_t>(length, kMaxRingLength));
  if (length > kMaxRingLength) flags.differs(kLength, fmt::format("the longest ring is {}", kMaxRingLength));
}

void read_prefix_cache(const FlagReader& flags) {
  CacheFlags& cache = flags.options().cache;
  cache.enabled = !flags.has("--disable-radix-cache");
  cache.track_interval = flags.integer("--mamba-track-interval", 1);
  cache.max_states = flags.integer("--max-mamba-cache-size", 1);
  cache.int8_snapshots = flags.has("--enable-int8-mamba-checkpoint");
  constexpr std::string_view kPerPath = "--mamba-max-states-per-path";
  const int64_t per_path = flags.integer(kPerPath, -1).value_or(-1);
  if (per_path > 0) cache.max_states_per_path = per_path;
  if (per_path == 0) flags.refuse("invalid-value", kPerPath, "it must be positive, or -1 for no limit");

  cache.disk_folder = flags.text("--disk-cache-dir");
  if (const auto size = flags.number("--disk-cache-size", kMaxDiskGigabytes))
    cache.disk_bytes = static_cast<int64_t>(*size * 1e9);
  if (flags.has("--disk-cache-size") && !flags.has("--disk-cache-dir"))
    flags.refuse("unsupported-flag", "--disk-cache-size", "it needs --disk-cache-dir");
  if (cache.disk_folder && !cache.enabled)
    flags.refuse("unsupported-flag", "--disk-cache-dir", "--disable-radix-cache leaves nothing to store");
}

// SGLang counts the token before the drafts among its draft tokens.
void read_speculation(const FlagReader& flags) {
  SpeculationOptions& speculation = flags.options().speculation;
  speculation.algorithm = read_algorithm(flags);
  const bool is_ngram = speculation.algorithm == SpeculationAlgorithm::kNgram;
  const std::optional<int64_t> steps = flags.integer("--speculative-num-steps", 0);
  const std::optional<int64_t> tokens = flags.integer("--speculative-num-draft-tokens", 1);
  const bool is_tree = flags.integer("--speculative-eagle-topk", 1) > 1;
  if (is_tree) flags.differs("--speculative-eagle-topk", "Krait verifies a chain of drafts and not a tree");

  const bool by_tokens = tokens && (is_ngram || !steps || (is_tree && *tokens <= *steps));
  const int64_t drafts = by_tokens ? *tokens - 1 : steps.value_or(kMostAdaptiveDrafts);
  if (drafts > kMaxDrafts) {
    flags.differs(by_tokens ? "--speculative-num-draft-tokens" : "--speculative-num-steps",
                  fmt::format("a step verifies at most {} drafts", kMaxDrafts));
  }
  speculation.drafts = static_cast<int>(std::min<int64_t>(drafts, kMaxDrafts));
  speculation.adaptive = flags.has("--speculative-adaptive") || (!steps && !tokens);
  if (speculation.drafts == 0 || speculation.algorithm == SpeculationAlgorithm::kNone) {
    speculation = {};
    flags.options().draft_model_path.reset();
  }
}

}  // namespace krait::launch
