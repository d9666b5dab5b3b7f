#include <fmt/format.h>

#include <chrono>

#include "cuda/harness.h"

namespace krait::cuda::bench {
namespace {

// The call waits for its answers, so this is the host's time, with the launches and both transfers.
const Group kSampler("sampler", [](Context& context) {
  constexpr int kVocabulary = 248320;
  constexpr int kCalls = 50;
  const std::pair<const char*, SamplingFilter> filters[] = {
      {"greedy", {.temperature = 0}}, {"top-k 20, top-p 0.95", {.top_k = 20, .top_p = 0.95F}}};
  for (const int rows : {1, 128}) {
    const Rows logits = random_rows(context, rows, kVocabulary, 3);
    for (const auto& [name, filter] : filters) {
      std::vector<TokenQuery> queries(rows, {.filter = filter});
      std::vector<TokenLogprob> answers(rows);
      choose_tokens(context, logits, queries, answers);
      const auto start = std::chrono::steady_clock::now();
      for (uint32_t draw = 0; draw < kCalls; ++draw) {
        for (TokenQuery& query : queries) query.draw = draw;
        choose_tokens(context, logits, queries, answers);
      }
      const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
      fmt::print("{:<64}{:>10.1f}\n", fmt::format("sampler, {} rows, {}", rows, name),
                 spent.count() / kCalls);
    }
  }
});

}  // namespace
}  // namespace krait::cuda::bench
