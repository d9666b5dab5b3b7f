#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

bool context_is_too_long(const State& state) {
  const ModelFacts* model = state.scenario.model;
  return model == nullptr ||
         (model->context_length > 0 && state[kContextLength].number > model->context_length);
}

}  // namespace

RuleFamily model_default_rules() {
  const Condition qwen =
      sm100() && !given(kAttention) &&
      architecture("Qwen3-Next, Qwen3.5 or Intern-S2",
                   "Qwen3NextForCausalLM Qwen3_5ForConditionalGeneration Qwen3_5MoeForConditionalGeneration "
                   "InternS2PreviewForConditionalGeneration InternS2MobiusForConditionalGeneration");
  const Condition nemotron = no_attention_backend() && nemotron_h();
  const Condition nemotron_chain = sm100() && given(kAlgorithm) && !is_other_than(kTopK, "1") && nemotron;
  const Condition lfm2 = architecture("LFM2", "Lfm2ForCausalLM Lfm2MoeForCausalLM");
  const Condition kimi =
      architecture("Kimi Linear or Kimi K3", "KimiLinearForCausalLM KimiK3ForConditionalGeneration");
  const Condition sparse = on_model("the model [has|lacks] sparse attention",
                                    [](const ModelFacts& model) { return model.sparse_attention; });

  std::vector<Rule> rules = {
      {.id = "context-length-exceeds-model",
       .when =
           on_values("--context-length is above the model's own", {kContextLength}, context_is_too_long) &&
           !is_in_any_case(kLongerContextVariable, "1 true yes y") &&
           on_model("the model's config [names a|names no] length",
                    [](const ModelFacts& model) { return model.context_length > 0; }),
       .why = "The context is longer than config.json allows. Only the variable "
              "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1 lifts that limit.",
       .fix = "Drop --context-length, which gives the model's own. Or set the variable, along with the "
              "rotary scaling that the model's makers advise.",
       .says = "is greater than the derived context_length"},
      {.id = "qwen-hybrid-sm100-attention",
       .when =
           qwen && defaults_to_trtllm_mha() && (extra_buffers() || given(kNoRadixCache) || given(kAlgorithm)),
       .changes = {Change{kAttention, "trtllm_mha"}, Change{kPageSize, "64"}},
       .why = "This is the model's default on SM10x. It replaces a given page size."},
      {.id = "qwen-hybrid-sm100-attention",
       .when = qwen,
       .changes = {Change{kAttention, "triton"}, Change{kPageSize, "1"}},
       .why = "This is the model's default on SM10x while the cache strategy is undecided. It replaces a "
              "given page size."},
      {.id = "nemotron-h-blackwell-attention",
       .versions = until(k0_5_18),
       .when = sm100() && !given(kAttention) && nemotron_h(),
       .changes = {Change{kAttention, "flashinfer"}},
       .why = "This is Nemotron-H's default on SM10x."},
      {.id = "nemotron-h-blackwell-attention",
       .versions = since(k0132848),
       .when = nemotron_chain && !given(kPageSize),
       .changes = {Change{kPageSize, "64"}},
       .why = "Chain drafts on SM10x take trtllm_mha, which is paged."},
      {.id = "nemotron-h-blackwell-attention",
       .versions = since(k0132848),
       .when = nemotron_chain && is(kStrategy, "auto"),
       .changes = {Change{kStrategy, "extra_buffer"}},
       .why = "A paged cache needs extra buffers."},
      {.id = "nemotron-h-blackwell-attention",
       .versions = since(k0132848),
       .when = sm100() && (!given(kAlgorithm) || !is_other_than(kTopK, "1")) && nemotron,
       .changes = {Change{kAttention, "trtllm_mha"}},
       .why = "This is Nemotron-H's default on SM10x."},
      {.id = "nemotron-h-blackwell-attention",
       .versions = since(k0132848),
       .when = blackwell() && given(kAlgorithm) && nemotron,
       .changes = {Change{kAttention, "triton"}},
       .why = "This is Nemotron-H's default for other speculation on Blackwell."},
      {.id = "other-hybrid-sm100-attention",
       .when = sm100() && !given(kAttention) &&
               architecture("Falcon-H1, Jet or MiniCPM-V 4.6",
                            "FalconH1ForCausalLM JetNemotronForCausalLM JetVLMForConditionalGeneration "
                            "MiniCPMV4_6ForConditionalGeneration"),
       .changes = {Change{kAttention, "triton"}},
       .why = "This is the model's default on SM10x."},
      {.id = "other-hybrid-sm100-attention",
       .when = sm100() && !given(kAttention) &&
               (lfm2 || (architecture("Granite 4", "GraniteMoeHybridForCausalLM") && mamba2())),
       .changes = {Change{kAttention, "flashinfer"}},
       .why = "This is the model's default on SM10x."},
      {.id = "sparse-attention-default",
       .when = no_attention_backend() && sparse,
       .changes = {Change{kAttention, "dsa"}},
       .why = "DeepSeek's sparse attention has a back end of its own."},
      {.id = "sparse-attention-default",
       .when = cuda() && sparse,
       .changes = {Change{kPageSize, "64"}},
       .why = "Its indexer works on pages of 64 tokens."},
      {.id = "sparse-attention-default",
       .when = capability_10_or_more() && is(kKvDtype, "auto") && sparse,
       .changes = {Change{kKvDtype, "fp8_e4m3"}},
       .why = "From Blackwell on, sparse attention keeps FP8 KV unless told otherwise."},
      {.id = "sparse-attention-default",
       .when = is(kKvDtype, "auto bf16") && sparse,
       .changes = {Change{kKvDtype, "bfloat16"}},
       .why = "Sparse attention spells out its 16-bit KV type."},
      {.id = "sparse-attention-kv-dtype",
       .when = !is(kKvDtype, "auto bf16 bfloat16 fp8_e4m3") && sparse,
       .why = "Sparse attention has kernels for two KV types only.",
       .fix = "Use bfloat16 or fp8_e4m3.",
       .says = "DeepSeek DSA only supports bf16"},
      {.id = "deepseek-sm100-attention",
       .when = sm100() && no_attention_backend() &&
               architecture("of the DeepSeek-V3 family",
                            "DeepseekV3ForCausalLM KimiK25ForConditionalGeneration MistralLarge3ForCausalLM "
                            "PixtralForConditionalGeneration LongcatFlashForCausalLM"),
       .changes = {Change{kAttention, "trtllm_mla"}},
       .why = "This is the model's default on SM10x."},
      {.id = "kimi-k3-sm100-attention",
       .when = sm100() && no_attention_backend() && !above(kDecodeCp, 1) &&
               architecture("Kimi K3", "KimiK3ForConditionalGeneration"),
       .changes = {Change{kPrefillAttention, "trtllm_mla"}, Change{kDecodeAttention, "trtllm_mla"}},
       .why = "This is Kimi K3's default on B200 and B300."},
      {.id = "kimi-decode-default-triton",
       .when = sm100() && is(kStateDtype, "bfloat16") && !given(kLinearDecode) && kimi,
       .changes = {Change{kLinearDecode, "triton"}},
       .why = "Kimi models keep Triton where others move to FlashInfer."},
      {.id = "kimi-verify-default",
       .versions = since(k1_0_1),
       .when = !sm100() && given(kAlgorithm) && !given(kLinearVerify) && kimi,
       .changes = {Change{kLinearVerify, "triton"}},
       .why = "This is Kimi's default for verifying drafts, except on SM10x."},
      {.id = "kimi-verify-default",
       .when = given(kAlgorithm) && !given(kLinearVerify) && kimi,
       .changes = {Change{kLinearVerify, "nv_cutedsl"}},
       .why = "This is Kimi's default for verifying drafts."},
      {.id = "nemotron-h-rejects-triton",
       .versions = until(k0_5_18),
       .when = is(kAttention, "triton") && nemotron_h(),
       .why = "The Triton attention back end expects the first layer to be attention, which Nemotron-H's is "
              "not.",
       .fix = "Choose another attention back end, or leave the choice to SGLang.",
       .says = "NemotronHForCausalLM does not support triton attention"},
      {.id = "lfm2-rejects-triton",
       .when = is(kAttention, "triton") && lfm2,
       .why = "The Triton attention back end expects the first layer to be attention, which LFM2's is not.",
       .fix = "Choose another attention back end, or leave the choice to SGLang.",
       .says = "Lfm2ForCausalLM does not support triton attention|Lfm2MoeForCausalLM does not support triton "
               "attention"},
  };
  return {"model-defaults", "Defaults by model",
          "The limit on the context, and what SGLang picks for a family of models, mostly on Blackwell. All "
          "need the model's "
          "config.json.",
          std::move(rules)};
}

}  // namespace krait::launch::sglang
