#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch::sglang {
namespace {

bool has_major(const Target& target, int least, int most, MajorMinor build = {}) {
  return target.platform == Platform::kCuda && target.capability.major >= least &&
         target.capability.major <= most && target.cuda >= build;
}

}  // namespace

Condition cuda() {
  return on_target("the device [is|is not] an NVIDIA GPU",
                   [](const Target& t) { return t.platform == Platform::kCuda; });
}

Condition rocm() {
  return on_target("the device [is|is not] an AMD GPU",
                   [](const Target& t) { return t.platform == Platform::kRocm; });
}

Condition cpu() {
  return on_target("there is [no|a] GPU", [](const Target& t) { return t.platform == Platform::kCpu; });
}

Condition sm90() {
  return on_target("the target [is|is not] SM90 with CUDA 12.3+",
                   [](const Target& t) { return has_major(t, 9, 9, {12, 3}); });
}

Condition sm100() {
  return on_target("the target [is|is not] SM10x with CUDA 12.8+",
                   [](const Target& t) { return has_major(t, 10, 10, {12, 8}); });
}

Condition sm120() {
  return on_target("the target [is|is not] SM12x with CUDA 12.8+",
                   [](const Target& t) { return has_major(t, 12, 12, {12, 8}); });
}

Condition blackwell() {
  return on_target("the target [is|is not] SM10x to SM12x with CUDA 12.8+",
                   [](const Target& t) { return has_major(t, 10, 12, {12, 8}); });
}

Condition capability_10_or_more() {
  return on_target("the compute capability [is|is not] 10.0 or more",
                   [](const Target& t) { return has_major(t, 10, 99); });
}

Condition flashinfer_available() { return cuda() && is_in_any_case(kFlashInferVariable, "true 1"); }

Condition known_model() {
  return on_model("the model is any", [](const ModelFacts&) { return true; });
}

Condition latent_attention() {
  return on_model("the model [has|lacks] MLA", [](const ModelFacts& m) { return m.latent_attention; });
}

Condition gated_delta() {
  return on_model("the model [has|lacks] Gated DeltaNet layers",
                  [](const ModelFacts& m) { return m.recurrence == Recurrence::kGatedDelta; });
}

Condition kimi_delta() {
  return on_model("the model [has|lacks] KDA layers",
                  [](const ModelFacts& m) { return m.recurrence == Recurrence::kKimiDelta; });
}

Condition mamba2() {
  return on_model("the model [has|lacks] Mamba-2 layers",
                  [](const ModelFacts& m) { return m.recurrence == Recurrence::kMamba2; });
}

Condition nemotron_h() {
  return architecture("Nemotron-H",
                      "NemotronHForCausalLM NemotronHPuzzleForCausalLM NemotronH_Omni_Reasoning_V3 "
                      "NemotronH_Nano_Omni_Reasoning_V3");
}

Condition hybrid() {
  return on_model("the model [is|is not] a hybrid", [](const ModelFacts& model) {
    for (const std::string_view family :
         {"BailingMoeV2_5", "BailingMoeV3", "Glm5Next", "InternS2", "Jet", "Lfm2For", "Lfm2Moe", "Lfm3",
          "MiniCPMV4_6", "MiniCPMV4_7", "Zaya"}) {
      if (model.architecture.starts_with(family)) return true;
    }
    return model.recurrence != Recurrence::kNone && !model.architecture.starts_with("Mamba2");
  });
}

Condition keeps_state_snapshots() { return !given(kNoRadixCache) && hybrid(); }

Condition no_attention_backend() {
  return !given(kAttention) && !given(kPrefillAttention) && !given(kDecodeAttention);
}

Condition any_attention_flag(std::string_view backends) {
  return is(kAttention, backends) || is(kPrefillAttention, backends) || is(kDecodeAttention, backends);
}

Condition either_phase(std::string_view backends) {
  return is(kPrefillInUse, backends) || is(kDecodeInUse, backends);
}

Condition either_phase_other_than(std::string_view backends) {
  return is_other_than(kPrefillInUse, backends) || is_other_than(kDecodeInUse, backends);
}

Condition extra_buffers() { return is(kStrategy, "extra_buffer extra_buffer_lazy") && !given(kNoRadixCache); }
Condition algorithm(std::string_view names) { return is_in_any_case(kAlgorithm, names); }
Condition tree_drafts() { return above(kTopK, 1); }
Condition disaggregated() { return is(kDisaggregation, "prefill decode"); }
Condition dp_attention() { return (given(kDpAttention) && above(kDp, 1)) || above(kAttentionDp, 1); }

Condition defaults_to_trtllm_mha() {
  const Condition chain = is(kTopK, "1") && !is_other_than(kPageSize, "1");
  const Condition implied = !given(kAlgorithm) || (in_versions(since(k0_5_23)) && algorithm("DFLASH"));
  return sm100() && (chain || (!given(kTopK) && implied));
}

}  // namespace krait::launch::sglang
