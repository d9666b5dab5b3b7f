#include <algorithm>

#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

bool chunk_skips_snapshots(const State& state) {
  const ModelFacts* model = state.scenario.model;
  return model != nullptr && state[kChunkSize].number < std::max(model->state_chunk, state[kPageSize].number);
}

}  // namespace

RuleFamily silent_risk_rules() {
  const Condition narrow = is({kStateDtype, kStateDtypeVariable}, "float16 bfloat16");
  const Condition linear = gated_delta() || kimi_delta();

  std::vector<Rule> rules = {
      {.id = "state-nearest-rounding",
       .when = narrow && (!given(kRounding) || linear),
       .why = "A 16-bit state that is rounded to nearest loses small updates, so slowly decaying heads drift "
              "over long outputs; bfloat16 far more than float16.",
       .fix = "Use float32 state, or for a Mamba-2 model float16 with "
              "--enable-mamba-cache-stochastic-rounding."},
      {.id = "stochastic-rounding-no-effect",
       .when = given(kRounding) && !mamba2(),
       .why = "Only the Mamba-2 kernels round stochastically. Gated DeltaNet and KDA state is rounded to "
              "nearest whatever the flag says.",
       .fix = "Drop the flag, and use float32 state."},
      {.id = "stochastic-rounding-flashinfer-subnormals",
       .when = !sm100() && given(kRounding) && is(kMambaBackend, "flashinfer"),
       .why = "Without SM10x's instruction FlashInfer rounds in software, which (as of 0.6.18) sets float16 "
              "subnormals, values below 6.1e-5, to zero.",
       .fix = "Use float32 state where such small values matter."},
      {.id = "strategy-misspelt",
       .versions = until(k0_5_19),
       .when = !is(kStrategy, "auto no_buffer extra_buffer extra_buffer_lazy"),
       .why = "--mamba-scheduler-strategy checks no choices, and a value that it does not know acts as "
              "no_buffer.",
       .fix = "Use --mamba-radix-cache-strategy, which checks them."},
      {.id = "chunked-prefill-below-mamba-chunk",
       .when = extra_buffers() && above(kChunkSize, 0) && keeps_state_snapshots() &&
               on_values("--chunked-prefill-size is below the model's chunk size or the page size",
                         {kChunkSize, kPageSize}, chunk_skips_snapshots),
       .why = "A prefill chunk this short may end before any state can be kept, so snapshots are skipped.",
       .fix = "Raise --chunked-prefill-size."},
  };
  return {"silent-risks", "Accepted silently",
          "SGLang starts with these commands and says little or nothing, though the result may not be what "
          "was meant.",
          std::move(rules), Outcome::kWarns};
}

}  // namespace krait::launch::sglang
