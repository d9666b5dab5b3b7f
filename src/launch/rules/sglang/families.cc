#include "launch/rules/sglang/vocabulary.h"

namespace krait::launch {
namespace {

constexpr ParseError kParseErrors[] = {
    {"unknown-flag",
     "A word is no flag of this version, or belongs to no flag. Names take hyphens, not underscores.",
     "Correct the spelling or drop the word. Most deprecated flags went away in 0.5.20.",
     "unrecognized arguments:"},
    {"ambiguous-flag", "A shortened flag is the start of several flags' names.", "Write the name in full.",
     "ambiguous option:"},
    {"invalid-choice", "A value is not among the flag's choices, which are case-sensitive.",
     "Write one of the choices: bfloat16 for bf16, float16 for fp16, fp8_e4m3 for fp8.",
     "invalid choice:|-backend: tokenspeed_mla was removed|-backend: nsa was removed|-backend: compressed "
     "was "
     "removed|-parser: glm45 was removed|-parser: qwen25 was removed"},
    {"invalid-value", "A value is not of the flag's type, or a switch was given one.",
     "Write a number or JSON as the flag asks, and no value after a switch.",
     "invalid int value|invalid float value|Invalid integer value|invalid loads value|ignored explicit "
     "argument"},
    {"missing-value", "A flag that takes a value has none, often because a variable is empty.",
     "Give the value.", "expected one argument|expected at least one argument"},
    {"model-path-required", "The command names no model.", "Add --model-path.",
     "arguments are required: --model-path"},
    {"removed-flag", "The flag is still known, but only in order to be refused.",
     "Write its successor, which `krait check` names.",
     "is no longer supported. Use --| was removed in SGLang"},
    {"config-file", "--config takes one existing .yaml or .yml file that holds a mapping.",
     "Give one such file, as the separate word after --config.",
     "Multiple config files specified|Config file must|Config file not found|No config file specified"},
    {"config-key-unsupported", "SGLang takes this flag on the command line only.",
     "Move it from the --config file to the command line.", "Unsupported config option"},
};

std::vector<RuleFamily> build_families() {
  using namespace sglang;
  std::vector<RuleFamily> families = {early_rules(),
                                      model_default_rules(),
                                      state_cache_rules(),
                                      attention_choice_rules(),
                                      attention_rules(),
                                      mamba_rules(),
                                      linear_attention_rules(),
                                      kv_cache_rules(),
                                      speculation_rules(),
                                      layout_rules(),
                                      final_rules(),
                                      load_time_rules(),
                                      silent_risk_rules()};
  for (RuleFamily& family : families) {
    for (Rule& rule : family.rules) {
      rule.outcome = rule.ends_resolution ? Outcome::kWarns
                     : rule.changes[0]    ? Outcome::kChanges
                                          : family.outcome;
    }
  }
  return families;
}

}  // namespace

std::span<const RuleFamily> rule_families() {
  static const std::vector<RuleFamily> families = build_families();
  return families;
}

std::span<const ParseError> parse_errors() { return kParseErrors; }

}  // namespace krait::launch
