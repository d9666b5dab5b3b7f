#include <bit>

#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

bool ring_too_short(const State& state) {
  const int64_t length = state[kRingLength].number;
  return !std::has_single_bit(static_cast<uint64_t>(length)) || length < 2 * state[kDraftTokens].number;
}

}  // namespace

RuleFamily load_time_rules() {
  const Condition sm8x =
      on_target("the GPU [is|is not] SM8x", [](const Target& t) { return t.capability.major == 8; });
  const Condition sm9x =
      on_target("the GPU [is|is not] SM90", [](const Target& t) { return t.capability.major == 9; });
  const Condition linear_flashinfer =
      is(kLinearDecodeInUse, "flashinfer") || is(kLinearPrefillInUse, "flashinfer");

  std::vector<Rule> rules = {
      {.id = "kv-fp4-e2m1-retired",
       .when = is(kKvDtype, "fp4_e2m1"),
       .why = "This KV type parses, but is no longer implemented.",
       .fix = "Use fp4_mx_block16.",
       .says = "--kv-cache-dtype=fp4_e2m1 is deprecated"},
      {.id = "extra-buffer-lazy-needs-overlap",
       .when = is(kStrategy, "extra_buffer_lazy") && given(kNoOverlap) && keeps_state_snapshots(),
       .why = "The lazy strategy relies on overlap scheduling.",
       .fix = "Use extra_buffer.",
       .says = "Lazy extra buffer requires overlap schedule"},
      {.id = "no-buffer-page-size-late",
       .when = is(kStrategy, "no_buffer") && above(kPageSize, 1) && keeps_state_snapshots(),
       .why = "The attention back end raised the page size after the strategy was checked, and no_buffer "
              "needs 1.",
       .fix = "Use extra_buffer, an attention back end without pages, or --disable-radix-cache.",
       .says = "Page size must be 1 for MambaRadixCache|MambaComponent requires page_size=1"},
      {.id = "attention-backend-needs-cuda",
       .when = !cuda() && either_phase("flashinfer fa3 fa4 flashmla cutlass_mla"),
       .why = "This attention back end exists only for NVIDIA GPUs.",
       .fix = "Leave the choice to SGLang."},
      {.id = "fa3-arch",
       .when = cuda() && !sm9x && either_phase("fa3") && (!sm8x || latent_attention()),
       .why = "FlashAttention 3 runs on SM90, and without MLA on SM8x.",
       .fix = "Use flashinfer or triton.",
       .says = "FlashAttention v3 Backend requires SM>=80"},
      {.id = "trtllm-mla-prefill-arch",
       .when = !blackwell() && is(kPrefillAttention, "trtllm_mla") && !any_attention_flag("cutedsl_mla"),
       .why = "trtllm_mla is made for Blackwell. SGLang's check of that overlooks the prefill flag, so it "
              "may fail only at the first prefill.",
       .fix = "Drop --prefill-attention-backend."},
      {.id = "attention-backend-model-kind",
       .when = (either_phase("trtllm_mla cutedsl_mla tokenspeed_mla") && !latent_attention()) ||
               (either_phase("trtllm_mha") && latent_attention()),
       .why = "The back end is for the other kind of attention: those named mla for MLA models, trtllm_mha "
              "for the rest.",
       .fix = "Leave the choice to SGLang.",
       .says = "backend can only be used with MLA models|backend can only be used with non-MLA models"},
      {.id = "gdn-blackwell-attention",
       .versions = until(k0_5_21),
       .when = blackwell() && gated_delta() &&
               ((sm120() && either_phase_other_than("triton trtllm_mha flashinfer")) ||
                (!sm120() && either_phase_other_than("triton trtllm_mha fa4"))),
       .why = "On Blackwell, Gated DeltaNet models take only a few attention back ends.",
       .fix = "Use triton or trtllm_mha.",
       .says = "supported on Blackwell GPUs for hybrid GDN models"},
      {.id = "gdn-blackwell-attention",
       .versions = since(k0_5_22),
       .when =
           blackwell() && gated_delta() &&
           (either_phase_other_than("triton trtllm_mha fa4 flashinfer") || (sm120() && either_phase("fa4"))),
       .why = "On Blackwell, Gated DeltaNet models take only a few attention back ends.",
       .fix = "Use triton or trtllm_mha."},
      {.id = "mamba-flashinfer-tree-verify",
       .when = is(kMambaBackend, "flashinfer") && given(kAlgorithm) && tree_drafts() && mamba2(),
       .why = "FlashInfer's Mamba kernel cannot verify a tree of drafts.",
       .fix = "Use a chain of drafts, or --mamba-backend triton.",
       .says = "Use --mamba-backend triton for EAGLE tree attention"},
      {.id = "gdn-backend-unsupported",
       .when = gated_delta() &&
               (is_other_than(kLinearDecodeInUse, "triton cutedsl flashinfer") ||
                is_other_than(kLinearPrefillInUse, "triton cutedsl flashinfer flydsl") ||
                (!cuda() && (is(kLinearDecodeInUse, "cutedsl") || is(kLinearPrefillInUse, "cutedsl")))),
       .why = "This back end has no Gated DeltaNet kernels for this device.",
       .fix = "Use triton.",
       .says = "Unsupported GDN |supports KDA only, not GDN|GDN CuTe DSL backend requires CUDA"},
      {.id = "gdn-flashinfer-arch",
       .when = linear_flashinfer && gated_delta() &&
               (!(sm9x || capability_10_or_more()) ||
                (sm9x && given(kAlgorithm) && is_other_than(kStateDtype, "float32") &&
                 !is(kLinearVerify, "triton"))),
       .why = "FlashInfer's Gated DeltaNet kernels need SM90 or later, and on SM90 verify drafts only on "
              "float32 state.",
       .fix = "Use triton.",
       .says = "FlashInfer GDN kernels are not available|FlashInfer GDN backend requires CUDA"},
      {.id = "gdn-flashinfer-prefill-deterministic",
       .when = given(kDeterministic) && is(kLinearPrefillInUse, "flashinfer") && gated_delta(),
       .why = "FlashInfer's Gated DeltaNet prefill is not deterministic.",
       .fix = "Set --linear-attn-prefill-backend triton.",
       .says = "FlashInfer GDN prefill is not supported with"},
      {.id = "kda-backend-unsupported",
       .when = kimi_delta() &&
               (is_other_than(kLinearDecodeInUse, "triton helion cutedsl flashinfer") ||
                (!sm100() && is(kLinearDecodeInUse, "flashinfer")) || is(kLinearPrefillInUse, "intel_xpu") ||
                (in_versions(until(k0_5_21)) && is(kLinearPrefillInUse, "flashinfer")) ||
                is_other_than(kLinearVerify, "triton flashinfer nv_cutedsl aiter")),
       .why = "This back end has no KDA kernels for this phase or device.",
       .fix = "Use triton.",
       .says = "Unsupported KDA "},
      {.id = "replayssm-spec-kda-ring",
       .when = given(kReplaySpec) && kimi_delta() &&
               on_values("the ring's length is no power of two, or below twice the draft count",
                         {kRingLength, kDraftTokens}, ring_too_short),
       .why = "KDA's replayed verification keeps two drafts' tokens in a ring that it indexes by masking.",
       .fix = "Set --linear-replayssm-cache-len to a power of two that is at least twice the draft count.",
       .says = "spec-verify ring length must be a power of two"},
  };
  return {
      "load-time", "Failures at load",
      "SGLang accepts these commands, and fails once it loads or runs the model. The rules were read from "
      "its source and not run, so `krait check` reports them as warnings. Every proposed fix avoids them.",
      std::move(rules), Outcome::kFailsAtLoad};
}

}  // namespace krait::launch::sglang
