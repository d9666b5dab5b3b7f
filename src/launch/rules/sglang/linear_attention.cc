#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

// From 1.0.1 on, an unset flag defers to the variable and then to the model. Few models name a 16-bit type,
// so one whose config is not at hand is taken to have float32.
Condition state_is_bfloat16() {
  const Condition in_config =
      on_values("the model's config [names|does not name] bfloat16 state", {}, [](const State& state) {
        return state.scenario.model != nullptr && state.scenario.model->state_dtype == "bfloat16";
      });
  const Condition implied = is(kStateDtypeVariable, "bfloat16") || (!given(kStateDtypeVariable) && in_config);
  return worded(
      "--mamba-ssm-dtype [is|is not] bfloat16 (from 1.0.1 on, SGLANG_MAMBA_SSM_DTYPE or the model's config "
      "stands in for an unset flag)",
      is(kStateDtype, "bfloat16") || (in_versions(since(k1_0_1)) && !given(kStateDtype) && implied));
}

}  // namespace

RuleFamily linear_attention_rules() {
  const Condition verifies_with_flashinfer =
      is(kLinearVerify, "flashinfer") || (!given(kLinearVerify) && is(kLinearDecodeInUse, "flashinfer"));
  const Condition prefers_flashinfer =
      sm100() && is(kStateDtype, "bfloat16") && !given(kLinearDecode) && !is(kLinear, "helion");
  const Condition mamba2_replay = given(kReplaySpec) && in_versions(since(k1_0_1)) && nemotron_h();
  const Condition delta_replay =
      given(kReplaySpec) &&
      !on_values("the model [is|is not] Nemotron-H on SGLang 1.0.1", {}, [](const State& s) {
        return s.scenario.version >= k1_0_1 && s.scenario.model != nullptr &&
               s.scenario.model->architecture.starts_with("NemotronH");
      });

  std::vector<Rule> rules = {
      {.id = "replayssm-spec-dtype-default",
       .versions = since(k1_0_1),
       .when = given(kReplaySpec) && !given(kStateDtype),
       .changes = {Change{kStateDtype, "float32"}},
       .why = "Replayed verification is exact only on float32 state."},
      {.id = "linear-attn-decode-default-flashinfer",
       .versions = until(k0_5_23),
       .when = prefers_flashinfer,
       .changes = {Change{kLinearDecode, "flashinfer"}},
       .why = "bfloat16 state on SM10x selects FlashInfer, even over --linear-attn-backend triton."},
      {.id = "linear-attn-decode-default-flashinfer",
       .versions = since(k1_0_1),
       .when = prefers_flashinfer && !given(kReplay) && !(given(kUnifiedMemory) && kimi_delta()),
       .changes = {Change{kLinearDecode, "flashinfer"}},
       .why = "bfloat16 state on SM10x selects FlashInfer, even over --linear-attn-backend triton."},
      {.id = "linear-attn-decode-flashkda",
       .when = is(kLinearDecode, "flashkda"),
       .why = "FlashKDA has prefill kernels only.",
       .fix = "Give it as --linear-attn-prefill-backend instead.",
       .says = "decode-backend flashkda is not supported"},
      {.id = "flashkda-decode-fallback",
       .when = !given(kLinearDecode) && is(kLinear, "flashkda"),
       .changes = {Change{kLinearDecode, "triton"}},
       .why = "FlashKDA has prefill kernels only."},
      {.id = "linear-attn-decode-flydsl",
       .versions = since(k1_0_1),
       .when = is(kLinearDecodeInUse, "flydsl") || is(kLinearVerify, "flydsl"),
       .why = "FlyDSL has prefill kernels only.",
       .fix = "Give it as --linear-attn-prefill-backend instead.",
       .says = "FlyDSL supports linear-attention prefill only"},
      {.id = "linear-attn-decode-backend-flashinfer-on-sm100",
       .when = capability_10_or_more() && is(kLinearDecodeInUse, "flashinfer") && !state_is_bfloat16(),
       .why = "On compute capability 10 and later, RTX 5090 and GB10 included, SGLang lets FlashInfer decode "
              "linear attention only from bfloat16 state. Leaving the type out fails too.",
       .fix = "Set --linear-attn-decode-backend triton, which keeps the state's precision. Or set "
              "--mamba-ssm-dtype bfloat16, which drifts on long outputs and cannot be combined with "
              "stochastic rounding.",
       .says = "--linear-attn-decode-backend flashinfer on SM100+ requires"},
      {.id = "linear-attn-verify-backend-flashinfer-on-sm100",
       .when = capability_10_or_more() && verifies_with_flashinfer && !state_is_bfloat16(),
       .why = "The same limit holds for the verify back end, which follows the decode back end. Speculation "
              "need not be on.",
       .fix = "Set --linear-attn-verify-backend triton, or move decode to triton if verify only follows it. "
              "Or set --mamba-ssm-dtype bfloat16.",
       .says = "--linear-attn-verify-backend flashinfer on SM100+ requires"},
      {.id = "linear-attn-prefill-backend-flashinfer-on-sm100",
       .when = capability_10_or_more() && is(kLinearPrefillInUse, "flashinfer") &&
               on_target("PyTorch's CUDA build is below 13",
                         [](const Target& target) { return target.cuda.major < 13; }),
       .why = "On compute capability 10 and later, FlashInfer's linear-attention prefill needs PyTorch built "
              "with CUDA 13+.",
       .fix = "Set --linear-attn-prefill-backend triton. Or use an image or a PyTorch built with CUDA 13; a "
              "newer toolkit or driver changes nothing.",
       .says = "--linear-attn-prefill-backend flashinfer on SM100+ requires"},
      {.id = "replayssm-decode-backend",
       .when = given(kReplay) && !is(kLinearDecodeInUse, "triton helion"),
       .why = "ReplaySSM has Triton and Helion kernels only.",
       .fix = "Set --linear-attn-decode-backend triton.",
       .says = "--enable-linear-replayssm requires Triton"},
      {.id = "replayssm-extra-buffer",
       .when = given(kReplay) && extra_buffers(),
       .why = "ReplaySSM does not work with extra buffers, which the strategy auto picks for most hybrid "
              "models.",
       .fix = "Use the strategy no_buffer with --disable-overlap-schedule and page size 1, or add "
              "--disable-radix-cache.",
       .says = "--enable-linear-replayssm requires --mamba-radix-cache-strategy"},
      {.id = "replayssm-disaggregation",
       .when = given(kReplay) && disaggregated(),
       .why = "ReplaySSM does not work on a prefill or decode server.",
       .fix = "Drop either.",
       .says = "--enable-linear-replayssm is not supported under PD"},
      {.id = "replayssm-cache-len",
       .when = given(kReplay) && below(kRingLength, 1),
       .why = "The ring holds at least one token.",
       .fix = "Use 1 or more.",
       .says = "--linear-replayssm-cache-len must be >= 1"},
      {.id = "replayssm-spec-aiter-verify",
       .versions = since(k1_0_1),
       .when = given(kReplaySpec) && is(kLinearVerify, "aiter"),
       .why = "Replayed verification has kernels of its own.",
       .fix = "Drop --linear-attn-verify-backend.",
       .says = "replayssm-spec verifies through its own"},
      {.id = "replayssm-spec-mamba2-needs-speculation",
       .versions = since(k1_0_1),
       .when = mamba2_replay && !given(kAlgorithm),
       .why = "For Mamba-2, replayed verification is refused without speculation.",
       .fix = "Drop --enable-linear-replayssm-spec.",
       .says = "replayssm-spec requires --speculative-algorithm"},
      {.id = "replayssm-spec-topk",
       .when = given(kReplaySpec) && is_other_than(kTopK, "1"),
       .why = "Replayed verification takes a chain of drafts, not a tree.",
       .fix = "Set --speculative-eagle-topk 1.",
       .says = "replayssm-spec requires a linear draft chain"},
      {.id = "replayssm-spec-mamba2-limits",
       .versions = since(k1_0_1),
       .when = mamba2_replay &&
               (!cuda() || !is(kMambaBackend, "flashinfer") || given(kRounding) || above(kDraftTokens, 8) ||
                !is(kRaggedVerifyVariable, "static") || given(kUnifiedMemory)),
       .why = "For Mamba-2, replayed verification needs FlashInfer's kernels on an NVIDIA GPU, at most 8 "
              "drafts of static width, and neither stochastic rounding nor unified memory.",
       .fix =
           "Set --mamba-backend flashinfer and drop what conflicts, or drop --enable-linear-replayssm-spec.",
       .says = "replayssm-spec for Mamba2"},
      {.id = "replayssm-spec-decode-backend",
       .when = delta_replay && !is(kLinearDecodeInUse, "triton flashinfer"),
       .why = "Replayed verification works beside Triton or FlashInfer decode only.",
       .fix = "Set --linear-attn-decode-backend triton.",
       .says = "replayssm-spec requires the triton or flashinfer"},
      {.id = "replayssm-spec-ragged-verify",
       .when = delta_replay && !is(kRaggedVerifyVariable, "static") &&
               !(algorithm("DSPARK DFLASH") && is(kLinearVerify, "triton nv_cutedsl")),
       .why = "Replayed verification takes drafts of varying width only from DSPARK or DFLASH, with a named "
              "verify back end.",
       .fix = "Unset SGLANG_RAGGED_VERIFY_MODE.",
       .says = "replayssm-spec with SGLANG_RAGGED_VERIFY_MODE"},
      {.id = "replayssm-spec-prefill-server",
       .when = given(kReplaySpec) && is(kDisaggregation, "prefill"),
       .why = "A prefill server verifies no drafts.",
       .fix = "Give --enable-linear-replayssm-spec to the decode server only.",
       .says = "replayssm-spec is not supported on a PD prefill"},
      {.id = "replayssm-spec-exclusive",
       .when = given(kReplaySpec) && given(kReplay),
       .why = "The two forms of ReplaySSM use the same ring.",
       .fix = "Keep one.",
       .says = "--enable-linear-replayssm are mutually exclusive"},
      {.id = "replayssm-spec-dtype-default",
       .versions = until(k0_5_23),
       .when = given(kReplaySpec) && !given(kStateDtype),
       .changes = {Change{kStateDtype, "float32"}},
       .why = "Replayed verification is exact only on float32 state."},
  };
  return {"linear-attention", "Linear attention and ReplaySSM",
          "The kernels of Gated DeltaNet and KDA layers. SGLang applies these whatever the model is. On "
          "compute capability 10 and later, stochastic rounding needs float16 state and FlashInfer decode "
          "needs bfloat16, so no command has both.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
