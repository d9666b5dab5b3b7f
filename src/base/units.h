#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace krait {

// In decimal units, as model hubs and bandwidths are quoted.
inline std::string format_bytes(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 1e9) return fmt::format("{:.2f} GB", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.1f} MB", value / 1e6);
  return value >= 1e3 ? fmt::format("{:.1f} kB", value / 1e3) : fmt::format("{} B", bytes);
}

}  // namespace krait
