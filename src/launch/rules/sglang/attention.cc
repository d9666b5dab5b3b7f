#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

Rule page_rule(std::string_view id, Condition when, std::string_view size) {
  return {.id = id,
          .when = when,
          .changes = {Change{kPageSize, size}},
          .why = "The back end's kernels take only certain page sizes."};
}

Condition base_or_decode(std::string_view backend) {
  return is(kAttention, backend) || is(kDecodeAttention, backend);
}

}  // namespace

RuleFamily attention_rules() {
  const Condition cutedsl = any_attention_flag("cutedsl_mla");
  const Condition mha_prefill = is(kPrefillInUse, "trtllm_mha");
  const Condition mha_hardware = sm90() || sm100() || sm120();
  const Condition unpaged_xpu =
      either_phase("intel_xpu") && !given(kPageSize) && is(kStrategy, "no_buffer") && keeps_state_snapshots();
  const Condition mla_page = is(kPageSize, "32 64");
  const Condition skips_softmax =
      on_values("SGLANG_SKIP_SOFTMAX_PREFILL_THRESHOLD_SCALE_FACTOR is above 0", {kSkipSoftmaxVariable},
                [](const State& s) { return parse_float(s[kSkipSoftmaxVariable].text) > 0; });

  std::vector<Rule> rules = {
      {.id = "flex-attention-speculative",
       .when = is(kAttention, "flex_attention") && given(kAlgorithm),
       .why = "Flex attention cannot verify drafts.",
       .fix = "Drop either.",
       .says = "not supported with Flex Attention backend"},
      page_rule("flashmla-page-size", base_or_decode("flashmla"), "64"),
      page_rule("cutlass-mla-page-size", base_or_decode("cutlass_mla"), "128"),
      page_rule("trtllm-mla-page-size", base_or_decode("trtllm_mla") && !mla_page, "64"),
      page_rule("tokenspeed-mla-page-size",
                in_versions(until(k0_5_22)) && base_or_decode("tokenspeed_mla") && !mla_page, "64"),
      page_rule("cutedsl-mla-page-size", cutedsl && !mla_page, "64"),
      page_rule("trtllm-mha-page-size",
                (any_attention_flag("trtllm_mha") || is(kDraftAttention, "trtllm_mha")) &&
                    !is(kPageSize, "16 32 64 128"),
                "64"),
      page_rule("hpc-ops-page-size", any_attention_flag("hpc_ops"), "64"),
      {.id = "trtllm-mla-requires-blackwell",
       .when = !blackwell() && base_or_decode("trtllm_mla"),
       .why = "trtllm_mla needs Blackwell with CUDA 12.8+.",
       .fix = "Use fa3 or flashmla on SM90, and flashinfer or triton elsewhere.",
       .says = "TRTLLM MLA backend is only supported"},
      {.id = "trtllm-mla-kv-dtype",
       .when = base_or_decode("trtllm_mla") && !is(kKvDtype, "auto bf16 fp8_e4m3 fp4_e2m1"),
       .why = "trtllm_mla takes few KV types, and knows bfloat16 only by the spelling bf16.",
       .fix = "Use bf16, fp8_e4m3 or the default.",
       .says = "TensorRT-LLM MLA backend only supports kv-cache-dtype"},
      {.id = "tokenspeed-mla-requires-blackwell",
       .versions = until(k0_5_22),
       .when = !blackwell() && base_or_decode("tokenspeed_mla"),
       .why = "tokenspeed_mla needs Blackwell with CUDA 12.8+.",
       .fix = "Use fa3 or flashmla on SM90, and flashinfer or triton elsewhere.",
       .says = "tokenspeed_mla backend is only supported"},
      {.id = "tokenspeed-mla-kv-dtype",
       .versions = until(k0_5_22),
       .when = base_or_decode("tokenspeed_mla") && !is(kKvDtype, "fp8_e4m3"),
       .why = "tokenspeed_mla reads FP8 KV only, and does not select it.",
       .fix = "Set --kv-cache-dtype fp8_e4m3, or use another back end.",
       .says = "tokenspeed_mla backend requires kv-cache-dtype"},
      {.id = "cutedsl-mla-decode-only",
       .when = is(kPrefillAttention, "cutedsl_mla"),
       .why = "cutedsl_mla has decode kernels only, on any GPU.",
       .fix = "Drop it from the prefill flag. On SM10x, give it as --decode-attention-backend.",
       .says = "CuteDSL MLA only supports decoding"},
      {.id = "cutedsl-mla-backend-is-only-supported-on-blackwell",
       .when = !sm100() && cutedsl,
       .why = "cutedsl_mla needs SM10x (B200, B300) and PyTorch built with CUDA 12.8+. RTX 5090 and GB10 do "
              "not count.",
       .fix =
           "Leave the choice to SGLang, or use fa3 or flashmla on SM90, trtllm_mla on SM12x, and flashinfer "
           "or triton elsewhere. On SM10x, use a PyTorch built with CUDA 12.8+. trtllm_mla is no way out on "
           "an H100: it is refused as the base or decode back end, and merely unchecked for prefill.",
       .says = "CuteDSL MLA backend is only supported"},
      {.id = "cutedsl-mla-kv-dtype",
       .when = cutedsl && !is(kKvDtype, "auto bf16 bfloat16 fp8_e4m3"),
       .why = "cutedsl_mla reads bfloat16 or fp8_e4m3 KV only.",
       .fix = "Use one of them, or the default.",
       .says = "CuteDSL MLA backend only supports kv-cache-dtype"},
      {.id = "cutedsl-mla-prefill-fill",
       .when = cutedsl && !given(kPrefillAttention),
       .changes = {Change{kPrefillAttention, "trtllm_mla"}},
       .why = "cutedsl_mla has decode kernels only."},
      {.id = "trtllm-mha-prefill-arch",
       .versions = until(k0_5_18),
       .when = !sm100() && mha_prefill,
       .why = "trtllm_mha prefill needs SM10x with CUDA 12.8+.",
       .fix = "Use another back end for prefill.",
       .says = "TRTLLM MHA backend for prefill is only"},
      {.id = "trtllm-mha-prefill-arch",
       .versions = since(k0132848),
       .when = !mha_hardware && mha_prefill,
       .why = "trtllm_mha prefill needs SM90, SM10x or SM12x, with a CUDA build that knows it.",
       .fix = "Use flashinfer or triton.",
       .says = "TRTLLM MHA backend for prefill requires"},
      {.id = "trtllm-mha-prefill-sm120-fp8",
       .versions = since(k0132848),
       .when = sm120() && mha_prefill && (is(kKvDtype, "fp8_e4m3") || skips_softmax),
       .why = "On SM12x, trtllm_mha prefill has neither FP8 KV nor softmax skipping.",
       .fix = "Set --prefill-attention-backend flashinfer, or keep 16-bit KV.",
       .says = "TRTLLM FMHAv2 prefill on SM120"},
      {.id = "trtllm-mha-decode-arch",
       .when = !mha_hardware && is(kDecodeInUse, "trtllm_mha"),
       .why = "trtllm_mha decode needs SM90, SM10x or SM12x, with a CUDA build that knows it.",
       .fix = "Use flashinfer or triton.",
       .says = "TRTLLM MHA backend for decode is only"},
      {.id = "trtllm-mha-prefill-context-parallel",
       .versions = since(k0132848),
       .when = !sm100() && mha_prefill && (given(kPrefillCp) || above(kAttentionCp, 1)),
       .why = "trtllm_mha splits a prompt over devices only on SM10x.",
       .fix = "Drop either.",
       .says = "Prefill context parallelism with the TRTLLM MHA"},
      {.id = "fa3-fp8-e5m2-fallback",
       .when = is(kAttention, "fa3") && is(kKvDtype, "fp8_e5m2"),
       .changes = {Change{kAttention, "triton"}},
       .why = "FlashAttention 3 does not read fp8_e5m2."},
      page_rule("fa4-page-size",
                sm100() && any_attention_flag("fa4") && !tree_drafts() && !latent_attention(), "128"),
      {.id = "intel-backend-fallback",
       .when = is(kAttention, "intel_amx") && is(kDevice, "cpu") &&
               on_target("the processor lacks AMX", [](const Target& target) { return !target.has_amx; }),
       .changes = {Change{kAttention, "torch_native"}},
       .why = "intel_amx needs a processor with AMX."},
      {.id = "intel-xpu-mla-prefill",
       .versions = until(k0_5_19),
       .when = is(kPrefillInUse, "intel_xpu") && latent_attention(),
       .why = "intel_xpu has MLA kernels for decode only.",
       .fix = "Give it as --decode-attention-backend.",
       .says = "intel_xpu backend is only supported on decode"},
      {.id = "intel-xpu-mla-no-buffer",
       .versions = since(k1_0_1),
       .when = unpaged_xpu && latent_attention(),
       .why = "intel_xpu's MLA needs pages, which no_buffer cannot have.",
       .fix = "Use the strategy extra_buffer, or --disable-radix-cache.",
       .says = "has no page_size 1 path"},
      page_rule("intel-xpu-page-size", in_versions(since(k1_0_1)) && unpaged_xpu, "1"),
      page_rule("intel-xpu-page-size",
                !(in_versions(since(k1_0_1)) && is(kPageSize, "1") && !latent_attention()) &&
                    (is(kDecodeInUse, "intel_xpu") ||
                     (in_versions(since(k0_5_20)) && is(kPrefillInUse, "intel_xpu"))) &&
                    !is(kPageSize, "64 128") && !(is(kPageSize, "16 32") && latent_attention()) &&
                    known_model(),
                "128"),
      {.id = "dual-chunk-backend",
       .versions = until(k0_5_19),
       .when = is_other_than(kAttention, "dual_chunk_flash_attn") &&
               on_model("the model's config asks for dual-chunk attention",
                        [](const ModelFacts& m) { return m.dual_chunk_attention; }),
       .why = "The model needs the dual-chunk back end.",
       .fix = "Set --attention-backend dual_chunk_flash_attn.",
       .says = "Dual chunk attention is enabled"},
      {.id = "dual-chunk-disables-radix",
       .versions = until(k0_5_19),
       .when = is(kAttention, "dual_chunk_flash_attn"),
       .changes = {Change{kNoRadixCache}},
       .why = "Dual-chunk attention does not work with the prefix cache."},
  };
  return {"attention", "Attention back ends",
          "The page size that each back end forces, and the hardware and KV types that it needs.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
