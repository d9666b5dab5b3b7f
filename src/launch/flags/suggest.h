#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/flags/command.h"

namespace krait::launch {

// Guessing what was meant takes a while, so it is done for only this many faults of a command.
inline constexpr size_t kMaxGuesses = 64;

// Says that a flag is unknown or removed, and what to write instead.
std::string complain_of_flag(std::string_view spelling, const Dialect& dialect);

// Why a word that looks like a flag is none, to follow a complaint. Empty for any other word.
std::string_view retyping_hint(std::string_view word);

// The choice that a refused value stands for. Empty if that is not clear.
std::string_view meant_choice(std::string_view value, std::span<const std::string_view> choices);

// One change to a command.
struct Edit {
  std::string text;      // "add --flag value"
  std::string gives_up;  // empty if it keeps all that was asked for
};

// Respells each faulty argument where its meaning is clear, and drops it otherwise. The words of the
// command are then to be parsed again.
std::vector<Edit> repair(Command& command, const Dialect& dialect);

}  // namespace krait::launch
