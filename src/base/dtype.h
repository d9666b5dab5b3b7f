#pragma once

#include <cstddef>
#include <cstdint>

namespace krait {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

// Element `index` of an array of `type`, which need not be aligned. For loading and for references.
float load_as_float(DType type, const std::byte* array, size_t index);

// torch's float8_e4m3fn, which has NaN but no infinity.
float e4m3_to_float(uint8_t bits);

}  // namespace krait
