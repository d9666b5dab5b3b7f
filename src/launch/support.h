#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "launch/flags/flag.h"

namespace krait::launch {

// What Krait does with a flag.
enum class Support : uint8_t {
  kHonoured,
  kNoEffect,  // tunes speed, memory or logging in another runtime: accepted, and listed at start
  kDiffers,   // accepted, with a line of its own at start that says what Krait does instead
  kRefused,   // would change results or safety
};

struct SupportRow {
  std::string_view flags;  // main names, separated by spaces; * stands for any text
  Support support;
  std::string_view note;      // what it does, what happens instead, or why it is refused
  std::string_view harmless;  // values that ask for what Krait does anyway
};

// The first row that names a flag decides.
std::span<const SupportRow> support_table();
const SupportRow& support_of(std::string_view main_name);

// SGLang's flags of every known version, Krait's own and `extra`.
Dialect krait_dialect(std::span<const Flag> extra = {});

}  // namespace krait::launch
