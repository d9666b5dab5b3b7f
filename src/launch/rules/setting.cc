#include "launch/rules/setting.h"

#include <algorithm>

#include "launch/text.h"

namespace krait::launch {
namespace {

using enum Setting;

// So that no product of two values overflows.
constexpr int64_t kLargestNumber = int64_t{1} << 31;

constexpr std::array<SettingInfo, kSettingCount> kSettings = {{
    {kModelPath, "--model-path"},
    {kDevice, "--device", "", 90},
    {kContextLength, "--context-length", "", 40},
    {kGrpcMode, "--grpc-mode", "", 40},
    {kEncoderOnly, "--encoder-only"},
    {kAttention, "--attention-backend", "", 10, 6, "fa3 flashinfer triton"},
    {kPrefillAttention, "--prefill-attention-backend", "", 10, 7, "triton"},
    {kDecodeAttention, "--decode-attention-backend", "", 10, 7, "triton"},
    {kDraftAttention, "--speculative-draft-attention-backend", "", 10},
    {kKvDtype, "--kv-cache-dtype", "auto", 30, 30, "fp8_e4m3 bf16 fp4_mx_block16"},
    {kPageSize, "--page-size", "", 8, 5, "1 64"},
    {kChunkSize, "--chunked-prefill-size", "", 6, 5},
    {kNoRadixCache, "--disable-radix-cache", "", 20, 22, "", "the prefix cache"},
    {kRadixBackend, "--radix-cache-backend", "", 21},
    {kHierarchicalCache, "--enable-hierarchical-cache", "", 25},
    {kLmCache, "--enable-lmcache", "", 24},
    {kNoOverlap, "--disable-overlap-schedule", "", 12, 7, "", "overlap scheduling"},
    {kPageMajor, "--enable-page-major-kv-layout", "", 20},
    {kUnifiedMemory, "--enable-unified-memory", "", 24, 15},
    {kDeterministic, "--enable-deterministic-inference", "", 80},
    {kOnPolicyTarget, "--rl-on-policy-target", "", 80},
    {kDisaggregation, "--disaggregation-mode", "null", 120},
    {kDecodeRadixCache, "--disaggregation-decode-enable-radix-cache", "", 22},
    {kMambaBackend, "--mamba-backend", "triton", 10, 6, "triton flashinfer"},
    {kStateDtype, "--mamba-ssm-dtype", "", 30, 28, "float16 bfloat16 float32", "float32 state"},
    {kRounding, "--enable-mamba-cache-stochastic-rounding", "", 70},
    {kPhiloxRounds, "--mamba-cache-philox-rounds", "0", 4},
    {kStatesPerPath, "--mamba-max-states-per-path", "-1", 4},
    {kStrategy, "--mamba-radix-cache-strategy", "auto", 10, 6, "no_buffer extra_buffer"},
    {kTrackInterval, "--mamba-track-interval", "256", 5, 4},
    {kInt8Checkpoints, "--enable-int8-mamba-checkpoint", "", 20},
    {kLinear, "--linear-attn-backend", "triton", 11, 0, "triton"},
    {kLinearDecode, "--linear-attn-decode-backend", "", 10, 6, "triton"},
    {kLinearPrefill, "--linear-attn-prefill-backend", "", 10, 6, "triton"},
    {kLinearVerify, "--linear-attn-verify-backend", "", 10, 6, "triton"},
    {kReplay, "--enable-linear-replayssm", "", 50},
    {kRingLength, "--linear-replayssm-cache-len", "16", 4, 4, "16 32 64"},
    {kReplaySpec, "--enable-linear-replayssm-spec", "", 45},
    {kAlgorithm, "--speculative-algorithm", "", 60},
    {kSteps, "--speculative-num-steps", "", 12, 3, "3"},
    {kTopK, "--speculative-eagle-topk", "", 15, 3, "1"},
    {kDraftTokens, "--speculative-num-draft-tokens", "", 9, 3, "4"},
    {kDraftModel, "--speculative-draft-model-path"},
    {kAdaptive, "--speculative-adaptive", "", 20},
    {kDflashBlock, "--speculative-dflash-block-size", "", 10},
    {kDsparkBlock, "--speculative-dspark-block-size", "", 10},
    {kNgramBreadth, "--speculative-ngram-max-bfs-breadth", "10", 15, 12, "1", "tree drafts"},
    {kMaxRunning, "--max-running-requests"},
    {kTp, "--tp-size", "1", 130},
    {kPp, "--pp-size", "1", 100},
    {kDp, "--dp-size", "1", 90},
    {kNodes, "--nnodes", "1", 110},
    {kDpAttention, "--enable-dp-attention", "", 65},
    {kAttentionDp, "--attn-dp-size", "1", 65},
    {kDpLmHead, "--enable-dp-lm-head", "", 10},
    {kAttentionCp, "--attn-cp-size", "1", 65},
    {kDecodeCp, "--dcp-size", "1", 65},
    {kPrefillCp, "--enable-prefill-context-parallel", "", 65},
    {kPrefillGraphs, "--cuda-graph-backend-prefill", "", 10},
    {kNoDecodeGraphs, "--disable-decode-cuda-graph"},
    {kNoGraphs, "--disable-cuda-graph"},
    {kFlashInferVariable, "SGLANG_IS_FLASHINFER_AVAILABLE", "true"},
    {kRaggedVerifyVariable, "SGLANG_RAGGED_VERIFY_MODE", "static"},
    {kSkipSoftmaxVariable, "SGLANG_SKIP_SOFTMAX_PREFILL_THRESHOLD_SCALE_FACTOR"},
    {kAiterLayoutVariable, "SGLANG_AITER_KV_CACHE_LAYOUT"},
    {kStateDtypeVariable, "SGLANG_MAMBA_SSM_DTYPE"},
    {kLongerContextVariable, "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"},
    {kPipelineSpecVariable, "SGLANG_ENABLE_PP_SPEC"},
}};

static_assert(std::ranges::is_sorted(kSettings, std::less_equal{}, &SettingInfo::setting));

const Flag& flag_of(Setting setting) {
  static constexpr Flag kVariable;
  if (info_of(setting).is_variable()) return kVariable;
  return *std::ranges::lower_bound(sglang_flags(), info_of(setting).name, {}, &Flag::name);
}

Value value_of(Setting setting, const Word& word) {
  return word.known() ? make_value(setting, word.text) : Value{Value::State::kUnknown, word.text};
}

}  // namespace

const SettingInfo& info_of(Setting setting) { return kSettings[index_of(setting)]; }
bool is_switch(Setting setting) { return flag_of(setting).arity == Arity::kNone; }
bool is_number(Setting setting) {
  return flag_of(setting).type == ValueType::kInt || flag_of(setting).type == ValueType::kSize;
}

Value make_value(Setting setting, std::string_view text) {
  if (!is_number(setting)) return {Value::State::kSet, text};
  const int64_t number = parse_integer(text, flag_of(setting).type).value_or(0);
  return number_value(std::clamp(number, -kLargestNumber, kLargestNumber));
}

std::string describe(Setting setting, const Value& value) {
  if (is_switch(setting)) return value.state == Value::State::kUnset ? "off" : "on";
  if (value.state == Value::State::kUnset) return "unset";
  return value.is_set() && is_number(setting) ? std::to_string(value.number) : printable(value.text);
}

Values given_values(const Command& command, const Environment& environment) {
  Values values;
  for (const SettingInfo& info : kSettings) {
    Value& value = values[index_of(info.setting)];
    if (info.is_variable()) {
      const auto found = environment.find(info.name);
      if (found != environment.end()) value = value_of(info.setting, found->second);
    } else if (const Argument* argument = command.find(info.name)) {
      value =
          argument->values.empty() ? Value{Value::State::kSet} : value_of(info.setting, argument->values[0]);
    }
  }
  return values;
}

}  // namespace krait::launch
