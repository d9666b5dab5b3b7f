#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <random>

#include "base/error.h"

namespace krait {
namespace {

// Sequences that advance in step with each other, and a count of the least work that this takes.
class Lockstep {
 public:
  Lockstep(ModelRunner& runner, int sequences, int length)
      : runner_(runner), pages_(sequences, std::vector<int32_t>(ceil_div(length, kPageTokens))) {
    const RunnerLimits& limits = runner.limits();
    if (length > limits.context_length || sequences > std::min(limits.slots, limits.max_step_tokens) ||
        int64_t{sequences} * limits.memory.pages_for(length) > limits.memory.pages) {
      throw Error(
          "{} sequences of {} tokens do not fit: there is room for {} at once, {} tokens each and {} in all",
          sequences, length, std::min(limits.slots, limits.max_step_tokens), limits.context_length,
          limits.memory.pages * kPageTokens);
    }
    for (int first = 0; std::vector<int32_t>& pages : pages_) {
      std::iota(pages.begin(), pages.end(), first);
      first += static_cast<int>(pages.size());
    }
  }

  void prefill(int tokens) {
    const int chunk = runner_.limits().max_step_tokens / static_cast<int>(pages_.size());
    for (; tokens > 0; tokens -= chunk) step(std::min(tokens, chunk), tokens <= chunk ? 1 : 0);
  }

  // Each sequence samples from its last `sampled` rows. All but the first of them are drafts, which prove
  // right.
  void step(int count, int sampled) {
    std::vector<TokenId> tokens(pages_.size() * count);
    for (TokenId& token : tokens) token = static_cast<TokenId>(random_() % runner_.limits().vocab_size);
    std::vector<SequenceStep> sequences;
    std::vector<TokenQuery> queries;
    for (int slot = 0; const std::vector<int32_t>& pages : pages_) {
      sequences.push_back({position_, count, slot++, position_ == 0, pages, std::max(sampled - 1, 0)});
      for (int back = sampled; back > 0; --back)
        queries.push_back({.row = slot * count - back, .filter = {.temperature = 0}});
    }
    std::vector<TokenLogprob> answers(queries.size());
    runner_.run({tokens, sequences}, queries, answers);
    position_ += count;

    const ModelFootprint& model = runner_.plan().footprint;
    ++steps_by_size[static_cast<int>(tokens.size())];
    cache_bytes += pages_.size() * (model.per_slot + model.per_page / kPageTokens * position_);
    multiply_adds += tokens.size() * model.layer_weight_count + queries.size() * model.head_weight_count;
  }

  std::map<int, int> steps_by_size;
  size_t cache_bytes = 0;
  size_t multiply_adds = 0;

 private:
  ModelRunner& runner_;
  std::vector<std::vector<int32_t>> pages_;  // of each sequence
  int position_ = 0;
  std::mt19937 random_;
};

}  // namespace

Speed measure_speed(ModelRunner& runner, const Workload& workload) {
  Lockstep sequences(runner, workload.sequences, workload.context + workload.tokens);
  sequences.prefill(workload.context);
  sequences.steps_by_size.clear();
  sequences.cache_bytes = sequences.multiply_adds = 0;

  const DeviceLimits before = runner.measure_limits();
  const auto start = std::chrono::steady_clock::now();
  if (workload.decode) {
    for (int left = workload.tokens; left > 0; left -= workload.width) {
      const int count = std::min(left, workload.width);
      sequences.step(count, count);
    }
  } else {
    sequences.prefill(workload.tokens);
  }
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const DeviceLimits after = runner.measure_limits();

  size_t bytes = sequences.cache_bytes;
  for (const auto& [tokens, steps] : sequences.steps_by_size) bytes += steps * runner.streamed_bytes(tokens);
  Speed speed{.tokens_per_second = workload.sequences * workload.tokens / seconds,
              .bytes_per_second = static_cast<double>(bytes) / seconds,
              .limits = {std::midpoint(before.multiply_adds_per_second, after.multiply_adds_per_second),
                         std::midpoint(before.bytes_per_second, after.bytes_per_second)}};
  const double memory_share = speed.bytes_per_second / speed.limits.bytes_per_second;
  const double arithmetic_share =
      static_cast<double>(sequences.multiply_adds) / seconds / speed.limits.multiply_adds_per_second;
  speed.memory_bound = memory_share > arithmetic_share;
  speed.share_of_limit = std::max(memory_share, arithmetic_share);
  return speed;
}

}  // namespace krait
