#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/token.h"

namespace krait {

// The start of a sequence. Sequences with different salts have nothing in common.
struct Prefix {
  std::span<const TokenId> tokens;
  std::string_view salt;

  int length() const { return static_cast<int>(tokens.size()); }
  Prefix first(int count) const { return {tokens.first(count), salt}; }
};

inline int common_length(std::span<const TokenId> a, std::span<const TokenId> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// Why a snapshot is where it is. Of two reasons the later one counts.
enum class SnapshotRole : uint8_t {
  kInterval,  // in case of an edit
  kTurn,      // a conversation is expected to resume here, until a later turn has passed
  kShared,    // sequences part here
};

// A place in a sequence that deserves a snapshot.
struct Landmark {
  int position = 0;
  SnapshotRole role = SnapshotRole::kInterval;
};

}  // namespace krait
