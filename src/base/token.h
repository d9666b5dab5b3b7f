#pragma once

#include <cstdint>

namespace krait {

using TokenId = int32_t;
inline constexpr TokenId kNoToken = -1;

struct TokenLogprob {
  TokenId token = kNoToken;
  float logprob = 0;
};

}  // namespace krait
