#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "backend/cpu/cpu_device.h"
#include "base/error.h"
#include "base/json.h"
#include "base/machine.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/model_options.h"
#include "engine/benchmark.h"

namespace krait {
namespace {

constexpr std::string_view kBenchHelp = R"(Usage: krait bench --model-path MODEL [FLAGS]

Times prefill, decode and batched decode, and measures this machine's limits beside each.

  --prompt-tokens N     tokens to prefill (512); 0 skips it
  --output-tokens N     tokens to decode in each sequence (64); 0 skips it
  --context-tokens N    tokens that each decoding sequence already holds (0)
  --batch-size N        sequences in the batched decode (16); 0 skips it
  --verify-tokens N     also decode N tokens a step, as when N - 1 drafts are right (0)
  --repeats N           rounds, of which the median is shown (3)
  --instruction-set S   use a lesser one than the best, such as AVX2
  --format text|json

The flags of `krait serve` that choose the model, its precision, the device and the threads apply too.

Example:
  krait bench --model-path Qwen/Qwen3.5-0.8B --quantization int4
)";

struct BenchOptions {
  int prompt_tokens = 512;
  int output_tokens = 64;
  int context_tokens = 0;
  int batch_size = 16;
  int verify_tokens = 0;
  int repeats = 3;
  bool json = false;
};

struct Trial {
  std::string name;
  Workload workload;
  std::vector<Speed> rounds;

  // Of each figure by itself: on a busy machine the round of median speed may have met any limit.
  Speed median() const {
    const auto of = [&](const auto& figure) {
      std::vector<double> values;
      std::ranges::transform(rounds, std::back_inserter(values), figure);
      std::ranges::sort(values);
      return values[values.size() / 2];
    };
    Speed speed;
    speed.tokens_per_second = of(&Speed::tokens_per_second);
    speed.bytes_per_second = of(&Speed::bytes_per_second);
    speed.limits = {of([](const Speed& round) { return round.limits.multiply_adds_per_second; }),
                    of([](const Speed& round) { return round.limits.bytes_per_second; })};
    speed.memory_bound = of(&Speed::memory_bound) > 0;
    speed.share_of_limit = of(&Speed::share_of_limit);
    return speed;
  }
};

ExtraFlag count_flag(std::string_view name, int& target, int least = 0) {
  return {name, true, [name, &target, least](const std::string& value) {
            constexpr int kMost = 1 << 24;
            const char* end = value.data() + value.size();
            if (std::from_chars(value.data(), end, target) != std::from_chars_result{end} || target < least ||
                target > kMost) {
              throw Error("{} takes a whole number from {} to {}, not {:?}", name, least, kMost, value);
            }
          }};
}

std::vector<Trial> plan_trials(const BenchOptions& bench) {
  std::vector<Trial> trials = {
      {"prefill", {false, 1, 0, bench.prompt_tokens}},
      {"decode", {true, 1, bench.context_tokens, bench.output_tokens}},
      {"batched decode", {true, bench.batch_size, bench.context_tokens, bench.output_tokens}}};
  if (bench.verify_tokens > 0)
    trials.push_back({"verify", {true, 1, bench.context_tokens, bench.output_tokens, bench.verify_tokens}});
  std::erase_if(
      trials, [](const Trial& trial) { return trial.workload.tokens == 0 || trial.workload.sequences == 0; });
  return trials;
}

void print_table(const ModelRunner& runner, const std::vector<Trial>& trials) {
  fmt::print("{}, {} of weights, on {}\n\n", runner.plan().family,
             format_bytes(runner.plan().footprint.weights), runner.device_description());
  fmt::print("{:<16}{:>10}{:>8}{:>10}{:>8}   {}\n", "", "sequences", "tokens", "tokens/s", "GB/s",
             "share of this machine's limit");
  for (const Trial& trial : trials) {
    const Speed speed = trial.median();
    const std::string limit = speed.memory_bound
                                  ? fmt::format("{:.1f} GB/s", speed.limits.bytes_per_second / 1e9)
                                  : fmt::format("{:.0f} GMAC/s", speed.limits.multiply_adds_per_second / 1e9);
    fmt::print("{:<16}{:>10}{:>8}{:>10.1f}{:>8.1f}   {:.0f}% of {}\n", trial.name, trial.workload.sequences,
               trial.workload.tokens, speed.tokens_per_second, speed.bytes_per_second / 1e9,
               speed.share_of_limit * 100, limit);
  }
  fmt::print("\npeak memory of the host: {}\n", format_bytes(peak_resident_memory()));
}

void print_json(const ModelRunner& runner, const std::vector<Trial>& trials) {
  Json report = {{"format_version", 1},
                 {"family", runner.plan().family},
                 {"device", runner.device_description()},
                 {"weight_bytes", runner.plan().footprint.weights},
                 {"slot_bytes", runner.plan().footprint.per_slot},
                 {"peak_memory_bytes", peak_resident_memory()},
                 {"results", Json::array()}};
  for (const Trial& trial : trials) {
    const Speed speed = trial.median();
    report["results"].push_back({{"name", trial.name},
                                 {"sequences", trial.workload.sequences},
                                 {"context_tokens", trial.workload.context},
                                 {"tokens", trial.workload.tokens},
                                 {"tokens_per_second", speed.tokens_per_second},
                                 {"bytes_per_second", speed.bytes_per_second},
                                 {"limit_bytes_per_second", speed.limits.bytes_per_second},
                                 {"limit_multiply_adds_per_second", speed.limits.multiply_adds_per_second},
                                 {"bound_by", speed.memory_bound ? "memory" : "arithmetic"},
                                 {"share_of_limit", speed.share_of_limit}});
  }
  fmt::print("{}\n", report.dump(2));
}

}  // namespace

int bench_command(Words words) {
  if (asks_for_help(words)) {
    fmt::print("{}", kBenchHelp);
    return 0;
  }
  BenchOptions bench;
  const ExtraFlag flags[] = {count_flag("--prompt-tokens", bench.prompt_tokens),
                             count_flag("--output-tokens", bench.output_tokens),
                             count_flag("--context-tokens", bench.context_tokens),
                             count_flag("--batch-size", bench.batch_size),
                             count_flag("--verify-tokens", bench.verify_tokens),
                             count_flag("--repeats", bench.repeats, 1),
                             {"--instruction-set", true, use_cpu_instruction_set},
                             {"--format", true, [&](const std::string& value) {
                                if (value != "text" && value != "json")
                                  throw Error("--format is text or json, not {:?}", value);
                                bench.json = value == "json";
                              }}};
  ServeOptions options = parse_serve_options(words, flags);
  start_logging(options);
  if (!options.max_running_requests) options.max_running_requests = std::max(bench.batch_size, 1);
  if (bench.verify_tokens > kMaxDrafts + 1) throw Error("--verify-tokens is at most {}", kMaxDrafts + 1);
  options.precision.state.rollback = std::max(bench.verify_tokens - 1, 0);
  ModelRunner runner(runner_options(options, find_checkpoint(options.model_path, options, HubFetch::kModel)));

  std::vector<Trial> trials = plan_trials(bench);
  // One short round first commits the memory, as a server's earlier requests would have.
  for (const Trial& trial : trials) {
    const Workload& work = trial.workload;
    measure_speed(runner, {work.decode, work.sequences, 0,
                           std::min(work.tokens, work.decode ? 1 : runner.limits().max_step_tokens)});
  }
  for (int round = 0; round < bench.repeats; ++round) {
    for (Trial& trial : trials) trial.rounds.push_back(measure_speed(runner, trial.workload));
  }
  (bench.json ? print_json : print_table)(runner, trials);
  return 0;
}

}  // namespace krait
