#include "base/error.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "engine/divergence.h"
#include "text/tokenizer/tokenizer.h"

namespace krait {
namespace {

constexpr size_t kMaxTextBytes = size_t{64} << 20;

constexpr std::string_view kQualityHelp = R"(Usage: krait quality --model-path MODEL --text FILE [FLAGS]

Runs a text through the model twice, in the precision that the flags of `krait serve` choose and in a
baseline, and reports how far the predictions differ.

  --baseline exact       exact mode (the default)
  --baseline 16-bit-kv   the same flags with a 16-bit KV cache, to see what --kv-cache-dtype alone costs

Example:
  krait quality --model-path Qwen/Qwen3.5-0.8B --quantization int4 --text README.md
)";

}  // namespace

int quality_command(Words words) {
  if (asks_for_help(words)) {
    fmt::print("{}", kQualityHelp);
    return 0;
  }
  std::optional<std::string> text;
  std::string baseline = "exact";
  const ExtraFlag flags[] = {
      {"--baseline", true, [&](const std::string& name) { baseline = name; }},
      {"--text", true, [&](const std::string& path) { text = read_text_file(path, kMaxTextBytes); }}};
  const ServeOptions options = parse_serve_options(words, flags);
  if (!text) throw Error("--text FILE is required");
  if (baseline != "exact" && baseline != "16-bit-kv")
    throw Error("--baseline is exact or 16-bit-kv, not {:?}", baseline);
  start_logging(options);

  const std::filesystem::path checkpoint = find_checkpoint(options.model_path, options, HubFetch::kModel);
  const std::vector<TokenId> tokens =
      Tokenizer::from_checkpoint(find_text_source(options, checkpoint)).encode(*text, true);
  RunnerOptions chosen = runner_options(options, checkpoint);
  chosen.max_running_requests = 1;
  chosen.context_length = kDivergenceWindow;
  ModelRunner runner(chosen);
  Precision& precision = chosen.model.precision;
  if (baseline == "exact") {
    precision = {.compute = ComputeType::kFloat32};
  } else {
    precision.kv = precision.compute == ComputeType::kFloat32 ? std::optional(KvType::kBF16) : std::nullopt;
  }
  ModelRunner reference(chosen);

  const Divergence result = measure_divergence(reference, runner, tokens);
  fmt::print("tokens scored:    {}\n", result.tokens);
  fmt::print("KL divergence:    {:.5f}\n", result.kl);
  fmt::print("same best token:  {:.1f}%\n", 100 * result.same_best_token);
  fmt::print("perplexity:       {:.3f} (baseline: {:.3f})\n", result.perplexity, result.baseline_perplexity);
  return 0;
}

}  // namespace krait
