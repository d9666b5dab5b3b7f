#pragma once

#include "launch/rules/rule.h"

// Conditions that several families of rules share.
namespace krait::launch::sglang {

using enum Setting;
using enum Version;

RuleFamily early_rules();
RuleFamily model_default_rules();
RuleFamily state_cache_rules();
RuleFamily attention_choice_rules();
RuleFamily attention_rules();
RuleFamily mamba_rules();
RuleFamily linear_attention_rules();
RuleFamily kv_cache_rules();
RuleFamily speculation_rules();
RuleFamily layout_rules();
RuleFamily final_rules();
RuleFamily load_time_rules();
RuleFamily silent_risk_rules();

inline constexpr Subject kPrefillInUse{kPrefillAttention, kAttention};
inline constexpr Subject kDecodeInUse{kDecodeAttention, kAttention};
inline constexpr Subject kLinearDecodeInUse{kLinearDecode, kLinear};
inline constexpr Subject kLinearPrefillInUse{kLinearPrefill, kLinear};

// The target. Each SM test also asks for the CUDA build that SGLang's own test does.
Condition cuda();
Condition rocm();
Condition cpu();
Condition sm90();
Condition sm100();
Condition sm120();
Condition blackwell();
Condition capability_10_or_more();
Condition flashinfer_available();

// The model.
Condition known_model();  // true of any, but leaves a rule undecided without the config
Condition latent_attention();
Condition gated_delta();
Condition kimi_delta();
Condition mamba2();
Condition nemotron_h();
Condition hybrid();
Condition keeps_state_snapshots();

// The flags.
Condition no_attention_backend();
Condition any_attention_flag(std::string_view backends);
Condition either_phase(std::string_view backends);
Condition either_phase_other_than(std::string_view backends);
Condition extra_buffers();
Condition algorithm(std::string_view names);
Condition tree_drafts();
Condition disaggregated();
Condition dp_attention();
Condition defaults_to_trtllm_mha();

// Python's remainder is zero. Division by zero is an error there too.
constexpr bool divides(int64_t divisor, int64_t number) { return divisor != 0 && number % divisor == 0; }

template <Setting kSource>
constexpr Change copy(Setting setting, std::string_view text) {
  return {setting, text, [](const State& state) { return state[kSource]; }, kSource};
}

template <Setting kSource>
constexpr Change one_more_than(Setting setting, std::string_view text) {
  return {setting, text, [](const State& state) { return number_value(state[kSource].number + 1); }, kSource};
}

}  // namespace krait::launch::sglang
