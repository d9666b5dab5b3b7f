#pragma once

#include <cstdint>

namespace krait {

// --dtype. kFloat32 is the exact mode; the others choose the 16-bit type of the KV cache.
enum class ComputeType : uint8_t { kAuto, kFloat32, kBFloat16, kFloat16 };

// --quantization, applied to weight matrices as they load.
enum class Quantization : uint8_t { kNone, kInt8, kInt4 };

struct Precision {
  ComputeType compute = ComputeType::kAuto;
  Quantization quantization = Quantization::kNone;
};

}  // namespace krait
