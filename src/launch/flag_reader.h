#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "launch/review.h"

namespace krait::launch {

// Reads a command's values into a review. One that is out of range is refused there, and reads as not given.
class FlagReader {
 public:
  static constexpr int64_t kMaxInt = std::numeric_limits<int>::max();

  FlagReader(const Command& command, Review& review) : command_(command), review_(review) {}

  ServeOptions& options() const { return review_.options; }

  bool has(std::string_view name) const { return command_.find(name) != nullptr; }
  std::optional<std::string> text(std::string_view name) const;
  std::optional<int64_t> integer(std::string_view name, int64_t least, int64_t most = kMaxInt) const;
  // Above 0.
  std::optional<double> number(std::string_view name, double most) const;

  void refuse(std::string id, std::string_view name, std::string_view reason, std::string instead = "") const;
  // Says that a flag does something else here than in SGLang.
  void differs(std::string_view name, std::string_view note) const;

 protected:
  const Command& command_;
  Review& review_;
};

}  // namespace krait::launch
