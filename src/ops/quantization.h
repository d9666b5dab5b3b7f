#pragma once

#include <array>

// How plain weights become codes at load. Every back end gives the same codes.
namespace krait {

struct CodeRange {
  int least;
  int most;
};

inline constexpr CodeRange kInt8Range{-127, 127};
inline constexpr CodeRange kInt4Range{-8, 7};

// The codes that are tried for the largest weight of an int4 group, before rounding and clipping.
inline constexpr std::array kInt4ExtremeCodes = {-8.9F, -8.6F, -8.3F, -8.0F, -7.7F, -7.4F,
                                                 -7.1F, -6.8F, 6.8F,  7.1F,  7.4F};

// The code of the largest weight of an FP8 row.
inline constexpr float kLargestFP8 = 448;

}  // namespace krait
