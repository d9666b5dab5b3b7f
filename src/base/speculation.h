#pragma once

#include <cstdint>

namespace krait {

inline constexpr int kMaxDrafts = 31;  // of one sequence in one step

enum class SpeculationAlgorithm : uint8_t { kNone, kNgram, kMtp, kStandalone };

struct SpeculationOptions {
  SpeculationAlgorithm algorithm = SpeculationAlgorithm::kNone;
  int drafts = 0;         // guesses that follow a sequence's token in a step
  bool adaptive = false;  // `drafts` is then the most
};

}  // namespace krait
