#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

Rule default_rule(Condition when, std::string_view backend) {
  return {.id = "attention-backend-default",
          .when = !given(kAttention) && when,
          .changes = {Change{kAttention, backend}},
          .why = "This is the default for the target and the model."};
}

bool aiter_takes_heads(const State& state) {
  const ModelFacts* model = state.scenario.model;
  if (model == nullptr || state[kTp].number < 1) return false;
  const int64_t heads = model->kv_heads / state[kTp].number;
  return heads == 16 || heads == 128;
}

}  // namespace

RuleFamily attention_choice_rules() {
  constexpr std::string_view kDeterministicBackends = "ascend fa3 fa4 flashinfer intel_xpu triton";
  constexpr std::string_view kCachingBackends = "ascend fa3 fa4 triton";
  const Condition undecided = given(kDeterministic) && !given(kAttention);
  const Condition deepseek = architecture(
      "of the DeepSeek family",
      "DeepseekV2ForCausalLM DeepseekV3ForCausalLM DeepseekV32ForCausalLM MistralLarge3ForCausalLM "
      "PixtralForConditionalGeneration GlmMoeDsaForCausalLM Glm4MoeLiteForCausalLM");
  const Condition mla = latent_attention();
  const Condition nvfp4 = is(kKvDtype, "nvfp4");
  const Condition chain = !given(kTopK) || (is(kTopK, "1") && !is_other_than(kPageSize, "1"));
  const Condition odd_heads = in_versions(since(k1_0_1)) &&
                              on_model("the head size [is no|is a] multiple of 64", [](const ModelFacts& m) {
                                return !m.latent_attention && m.key_head_size % 64 != 0;
                              });
  const Condition unequal_heads = on_model("K and V [differ|agree] in width", [](const ModelFacts& m) {
    return m.key_head_size != m.value_head_size;
  });

  std::vector<Rule> rules = {
      {.id = "on-policy-implies-deterministic",
       .when = given(kOnPolicyTarget),
       .changes = {Change{kDeterministic}},
       .why = "On-policy training needs deterministic inference."},
      {.id = "deterministic-attention-backend",
       .versions = since(k1_0_1),
       .when = given(kDeterministic) && (is_other_than(kPrefillAttention, kDeterministicBackends) ||
                                         is_other_than(kDecodeAttention, kDeterministicBackends)),
       .why = "This attention back end is not deterministic.",
       .fix = "Use fa3, flashinfer or triton."},
      {.id = "deterministic-attention-default",
       .when = undecided &&
               ((rocm() && in_versions(since(k1_0_1))) || ((sm100() || sm120()) && (deepseek || odd_heads))),
       .changes = {Change{kAttention, "triton"}},
       .why = "This is the deterministic default for the target and the model."},
      {.id = "deterministic-attention-default",
       .when = undecided && (sm100() || sm120()),
       .changes = {Change{kAttention, "flashinfer"}},
       .why = "This is the deterministic default on Blackwell."},
      {.id = "deterministic-attention-default",
       .when = undecided,
       .changes = {Change{kAttention, "fa3"}},
       .why = "This is the deterministic default."},
      {.id = "deterministic-attention-backend",
       .when = given(kDeterministic) && (is_other_than(kAttention, kDeterministicBackends) ||
                                         (in_versions(until(k0_5_18)) && is(kAttention, "intel_xpu"))),
       .why = "This attention back end is not deterministic.",
       .fix = "Use fa3, flashinfer or triton.",
       .says = "supported for deterministic inference, but"},
      {.id = "deterministic-mla-backend",
       .when = given(kDeterministic) && deepseek &&
               (is_other_than(kAttention, kCachingBackends) ||
                (is(kAttention, "fa4") && !on_target("the target [is|is not] SM10x or SM11x with CUDA 12.8+",
                                                     [](const Target& t) {
                                                       return t.capability.major / 2 == 5 &&
                                                              t.cuda >= MajorMinor{12, 8};
                                                     }))),
       .why = "This back end's MLA is not deterministic.",
       .fix = "Use triton.",
       .says = "deterministic inference with absorbed-MLA|Deterministic inference with absorbed-MLA"},
      {.id = "deterministic-disables-radix",
       .when = given(kDeterministic) && is_other_than(kAttention, kCachingBackends),
       .changes = {Change{kNoRadixCache}},
       .why = "This back end is deterministic only without the prefix cache."},
      {.id = "kv-nvfp4-deterministic",
       .versions = since(k1_0_1),
       .when = nvfp4 && given(kDeterministic),
       .why = "nvfp4 KV is not deterministic.",
       .fix = "Drop either.",
       .says = "--kv-cache-dtype=nvfp4 does not support deterministic"},
      {.id = "kv-nvfp4-attention-backend",
       .versions = since(k0_5_21),
       .when = nvfp4 && (is_other_than(kPrefillInUse, "flashinfer trtllm_mha") ||
                         (!sm100() && is(kPrefillInUse, "trtllm_mha")) ||
                         is_other_than(kDecodeAttention, "trtllm_mha")),
       .why = "nvfp4 KV is decoded by trtllm_mha, and prefilled by flashinfer or, on SM10x, by trtllm_mha.",
       .fix = "Leave the back ends to SGLang, or use fp8_e4m3.",
       .says = "NVFP4 prefill supports an|Native NVFP4 prefill currently requires|NVFP4 decode requires"},
      {.id = "kv-nvfp4-attention-default",
       .versions = since(k0_5_21),
       .when = nvfp4 && sm100() && !is(kPrefillInUse, "flashinfer"),
       .changes = {Change{kPrefillAttention, "trtllm_mha"}, Change{kDecodeAttention, "trtllm_mha"}},
       .why = "SM10x reads nvfp4 natively."},
      {.id = "kv-nvfp4-attention-default",
       .versions = since(k0_5_21),
       .when = nvfp4 && (!sm100() || is(kPrefillInUse, "flashinfer")),
       .changes = {Change{kPrefillAttention, "flashinfer"}, Change{kDecodeAttention, "trtllm_mha"}},
       .why = "FlashInfer prefills from an FP8 copy of nvfp4 KV."},
      {.id = "split-backends-replace-base",
       .when = on_values("the prefill and decode flags are equal", {kPrefillAttention, kDecodeAttention},
                         [](const State& s) { return s[kPrefillAttention] == s[kDecodeAttention]; }),
       .changes = {copy<kPrefillAttention>(kAttention, "their value")},
       .why = "Equal flags for both phases replace the base flag."},
      default_rule(sm90() && ((chain && !mla) || mla), "fa3"),
      default_rule(defaults_to_trtllm_mha() && !mla && (unequal_heads || odd_heads), "fa4"),
      default_rule(defaults_to_trtllm_mha() && !mla, "trtllm_mha"),
      default_rule(
          rocm() && (!mla || (mla && on_values("a rank has 16 or 128 heads", {kTp}, aiter_takes_heads))),
          "aiter"),
      default_rule((sm100() && mla) || (flashinfer_available() && !mla && !odd_heads), "flashinfer"),
      default_rule(known_model(), "triton"),
  };
  return {"attention-choice", "Choosing the attention back end",
          "What deterministic inference and nvfp4 KV ask of the attention back end, and the default where "
          "none is given.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
