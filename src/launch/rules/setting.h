#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "launch/flags/command.h"

namespace krait::launch {

// The flags and environment variables that SGLang's rules read or change.
enum class Setting : uint8_t {
  kModelPath,
  kDevice,
  kContextLength,
  kGrpcMode,
  kEncoderOnly,
  kAttention,
  kPrefillAttention,
  kDecodeAttention,
  kDraftAttention,
  kKvDtype,
  kPageSize,
  kChunkSize,
  kNoRadixCache,
  kRadixBackend,
  kHierarchicalCache,
  kLmCache,
  kNoOverlap,
  kPageMajor,
  kUnifiedMemory,
  kDeterministic,
  kOnPolicyTarget,
  kDisaggregation,
  kDecodeRadixCache,
  kMambaBackend,
  kStateDtype,
  kRounding,
  kPhiloxRounds,
  kStatesPerPath,
  kStrategy,
  kTrackInterval,
  kInt8Checkpoints,
  kLinear,
  kLinearDecode,
  kLinearPrefill,
  kLinearVerify,
  kReplay,
  kRingLength,
  kReplaySpec,
  kAlgorithm,
  kSteps,
  kTopK,
  kDraftTokens,
  kDraftModel,
  kAdaptive,
  kDflashBlock,
  kDsparkBlock,
  kNgramBreadth,
  kMaxRunning,
  kTp,
  kPp,
  kDp,
  kNodes,
  kDpAttention,
  kAttentionDp,
  kDpLmHead,
  kAttentionCp,
  kDecodeCp,
  kPrefillCp,
  kPrefillGraphs,
  kNoDecodeGraphs,
  kNoGraphs,
  kFlashInferVariable,
  kRaggedVerifyVariable,
  kSkipSoftmaxVariable,
  kAiterLayoutVariable,
  kStateDtypeVariable,
  kLongerContextVariable,
  kPipelineSpecVariable,
};

inline constexpr size_t kSettingCount = static_cast<size_t>(Setting::kPipelineSpecVariable) + 1;
using SettingSet = std::bitset<kSettingCount>;

constexpr size_t index_of(Setting setting) { return static_cast<size_t>(setting); }

struct SettingInfo {
  Setting setting;
  std::string_view name;
  std::string_view fallback;  // SGLang's default; empty if that is "unset"

  // For the search for a fix, which takes the edits of least cost. Kernel choices cost about 10, caches
  // and scheduling 20, numerics 30, and features more.
  int change_cost = 0;            // of changing or dropping a given value; 0 forbids it
  int add_cost = 0;               // of giving a value where there was none; 0 forbids it
  std::string_view alternatives;  // values worth trying
  std::string_view adding_gives_up;

  bool is_variable() const { return !name.starts_with('-'); }
};

const SettingInfo& info_of(Setting setting);
bool is_switch(Setting setting);
bool is_number(Setting setting);

struct Value {
  enum class State : uint8_t { kUnset, kSet, kUnknown };

  State state = State::kUnset;  // a switch is on when it is set
  std::string_view text;        // empty for a switch and for a number
  int64_t number = 0;

  bool is_set() const { return state == State::kSet; }
  bool operator==(const Value&) const = default;
};

constexpr Value number_value(int64_t number) { return {Value::State::kSet, {}, number}; }
// Points into `text`.
Value make_value(Setting setting, std::string_view text);
// "on", "off", "unset" or the value.
std::string describe(Setting setting, const Value& value);

using Values = std::array<Value, kSettingCount>;
using Environment = std::map<std::string, Word, std::less<>>;

// What a launch gives, and nothing of the defaults. Points into both arguments.
Values given_values(const Command& command, const Environment& environment);

}  // namespace krait::launch
