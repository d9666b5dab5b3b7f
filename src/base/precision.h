#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/dtype.h"

namespace krait {

// --dtype. kFloat32 is the exact mode; the others choose the 16-bit type of the KV cache.
enum class ComputeType : uint8_t { kAuto, kFloat32, kBFloat16, kFloat16 };

// A value of --quantization that only says how the checkpoint is stored, and a quant_method that fits it.
struct CheckpointScheme {
  std::string_view flag;
  std::string_view method;

  bool operator==(const CheckpointScheme&) const = default;
};

inline constexpr CheckpointScheme kCheckpointSchemes[] = {
    {"fp8", "fp8"},           {"fp8", "modelopt"},          {"w8a8_fp8", "compressed-tensors"},
    {"modelopt", "modelopt"}, {"modelopt_fp8", "modelopt"}, {"compressed-tensors", "compressed-tensors"},
    {"gptq", "gptq"},         {"gptq_marlin", "gptq"},      {"awq", "awq"},
    {"awq_marlin", "awq"},    {"moe_wna16", "gptq"},        {"moe_wna16", "awq"},
    {"gguf", "gguf"}};

// --quantization, applied to weight matrices as they load.
enum class Quantization : uint8_t { kNone, kInt8, kInt4, kFp8 };

// What the KV cache holds. The last two are torch's float8_e4m3fn and float8_e5m2.
enum class KvType : uint8_t { kF32, kF16, kBF16, kE4M3, kE5M2 };

constexpr bool is_float8(KvType type) { return type == KvType::kE4M3 || type == KvType::kE5M2; }

inline constexpr int kMaxRingLength = 64;

// How a slot keeps recurrent state.
struct StateFormat {
  DType type = DType::kF32;  // --mamba-ssm-dtype; the 16-bit ones are rounded stochastically
  int ring_length = 8;       // the state is written once in so many tokens
  int philox_rounds = 10;
  int rollback = 0;  // the most tokens that can be taken back
};

struct Precision {
  ComputeType compute = ComputeType::kAuto;
  Quantization quantization = Quantization::kNone;
  std::optional<KvType> kv;  // --kv-cache-dtype; unset, it follows `compute`
  std::string_view scheme;   // a flag of kCheckpointSchemes, or empty
  StateFormat state;
  bool deterministic = false;  // no operation may choose its order of summation by the step
};

}  // namespace krait
