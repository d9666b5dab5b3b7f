#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

bool chunk_and_page_nest(const State& state) {
  const int64_t page = state[kPageSize].number;
  const ModelFacts* model = state.scenario.model;
  return model == nullptr || divides(page, model->state_chunk) || divides(model->state_chunk, page);
}

}  // namespace

RuleFamily state_cache_rules() {
  const Condition cached = keeps_state_snapshots();
  const Condition supported =
      is(kLinear, "triton") &&
      !architecture("Intern-S2 Mobius, Jet, LFM2 or Zaya",
                    "InternS2MobiusForConditionalGeneration JetNemotronForCausalLM "
                    "JetVLMForConditionalGeneration Lfm2ForCausalLM Lfm2MoeForCausalLM ZayaForCausalLM");
  const Condition extra = is(kStrategy, "extra_buffer extra_buffer_lazy") && cached;
  const Condition no_buffer = !is(kStrategy, "auto extra_buffer extra_buffer_lazy") && cached;
  const Condition lazy = is(kStrategy, "extra_buffer_lazy") && cached;

  std::vector<Rule> rules = {
      {.id = "mamba-strategy-auto",
       .when = is(kStrategy, "auto") && cached && supported && (!given(kNoOverlap) || above(kPageSize, 1)),
       .changes = {Change{kStrategy, "extra_buffer"}},
       .why = "Overlap scheduling and pages both need extra buffers."},
      {.id = "mamba-strategy-auto",
       .when = is(kStrategy, "auto") && cached,
       .changes = {Change{kStrategy, "no_buffer"}, Change{kNoOverlap}},
       .why = "Without extra buffers SGLang also turns overlap scheduling off."},
      {.id = "extra-buffer-needs-state",
       .versions = since(k0_5_21),
       .when = extra_buffers() && !hybrid(),
       .why = "Extra buffers hold recurrent state, and this model has none.",
       .fix = "Drop --mamba-radix-cache-strategy.",
       .says = "needs mamba state, got"},
      {.id = "extra-buffer-unsupported",
       .when = extra && !supported,
       .why = "Extra buffers work only with Triton as the base linear-attention back end, and not for every "
              "model.",
       .fix = "Leave --linear-attn-backend at triton and use the decode and prefill flags, or use no_buffer "
              "with --disable-overlap-schedule.",
       .says = "extra_buffer is not supported for"},
      {.id = "extra-buffer-needs-accelerator",
       .when = cpu() && extra,
       .why = "Extra buffers need a GPU, and the strategy auto picks them on a CPU too.",
       .fix = "Add --disable-overlap-schedule, which makes auto pick no_buffer.",
       .says = "extra_buffer needs CUDA|extra_buffer requires platform support"},
      {.id = "extra-buffer-lazy-disaggregation",
       .versions = until(k0_5_23),
       .when = disaggregated() && lazy,
       .why = "The lazy strategy does not work on a prefill or decode server.",
       .fix = "Use extra_buffer.",
       .says = "extra_buffer_lazy unsupported under PD"},
      {.id = "extra-buffer-lazy-disaggregation",
       .versions = since(k1_0_1),
       .when = is(kDisaggregation, "decode") && lazy,
       .why = "The lazy strategy does not work on a decode server.",
       .fix = "Use extra_buffer.",
       .says = "extra_buffer_lazy unsupported on a PD"},
      {.id = "track-interval-below-draft-tokens",
       .when = extra &&
               on_values("--mamba-track-interval is below --speculative-num-draft-tokens",
                         {kTrackInterval, kDraftTokens},
                         [](const State& s) { return s[kTrackInterval].number < s[kDraftTokens].number; }),
       .why = "One verify step may pass at most one snapshot.",
       .fix = "Raise --mamba-track-interval to the draft count or more.",
       .says = "mamba_track_interval >= "},
      {.id = "track-interval-page-multiple",
       .when =
           extra &&
           on_values("--mamba-track-interval is no multiple of --page-size", {kTrackInterval, kPageSize},
                     [](const State& s) { return !divides(s[kPageSize].number, s[kTrackInterval].number); }),
       .why = "Snapshots are taken at page boundaries.",
       .fix = "Make --mamba-track-interval a multiple of the page size.",
       .says = "mamba_track_interval % "},
      {.id = "mamba-chunk-page-divisibility",
       .when = extra && on_values("neither of --page-size and the model's chunk size divides the other",
                                  {kPageSize}, [](const State& s) { return !chunk_and_page_nest(s); }),
       .why = "Prefill yields a state only at the end of a chunk, and that has to be the end of a page.",
       .fix = "Use a power of two as the page size.",
       .says = "either chunk_size or page_size must be divisible"},
      {.id = "no-buffer-page-size",
       .when = no_buffer && is_other_than(kPageSize, "1"),
       .why = "Without extra buffers the cache works token by token.",
       .fix = "Use --page-size 1, or the strategy extra_buffer.",
       .says = "no_buffer only supports page_size=1"},
      {.id = "no-buffer-overlap-schedule",
       .when = no_buffer && !given(kNoOverlap),
       .why = "no_buffer cannot overlap steps, and asking for it does not turn overlap off.",
       .fix = "Add --disable-overlap-schedule.",
       .says = "no_buffer do not support overlap schedule"},
      {.id = "no-buffer-trtllm-mha",
       .when = no_buffer && is(kAttention, "trtllm_mha"),
       .why = "trtllm_mha needs pages, which no_buffer cannot have.",
       .fix = "Use the strategy extra_buffer, or another attention back end.",
       .says = "no_buffer do not support trtllm_mha"},
  };
  return {"state-cache", "The state cache's strategy",
          "How a hybrid model's recurrent state joins the prefix cache. These rules see the page size and "
          "the attention back end before the attention rules change them.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
