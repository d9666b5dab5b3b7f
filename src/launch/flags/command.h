#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/finding.h"
#include "launch/flags/flag.h"
#include "launch/flags/word.h"

namespace krait::launch {

inline constexpr size_t kMaxCommandWords = 4096;

enum class Fault : uint8_t {
  kNone,
  kUnknownFlag,
  kStrayWord,
  kAmbiguousFlag,
  kRemovedFlag,
  kMissingValue,
  kInvalidChoice,
  kInvalidValue,
  kNotInConfig,
  kBadConfig,
};

// A flag and its values, as they were written.
struct Argument {
  std::string spelling;        // empty for words that stand alone, such as a leading model name
  const Flag* flag = nullptr;  // in the dialect; null if the spelling names none
  std::vector<Word> values;
  bool joined = false;  // written as --flag=value
  std::string origin;   // the file and line, if a --config file gave it
  Fault fault = Fault::kNone;
  std::string complaint;  // about the fault

  std::string_view name() const { return flag != nullptr ? flag->main_name() : std::string_view(spelling); }
  // The values as text that may be shown: secrets are masked.
  std::string shown_value() const;
  std::string shown() const;
};

// A parsed launch command. What a --config file gave comes first, so that the last repeat wins.
struct Command {
  std::vector<Argument> arguments;
  std::vector<Finding> warnings;
  std::vector<Finding> not_checked;
  bool incomplete = false;  // a variable or an absent file may give further flags

  // The parse error that SGLang would report.
  std::optional<Finding> error() const;
  // The argument that decides the flag of this main name.
  const Argument* find(std::string_view name) const;
  // Its value, if that is known.
  std::optional<std::string> text_of(std::string_view name) const;
  // The deciding arguments, for every flag given.
  std::vector<const Argument*> deciding() const;

  std::vector<Word> words() const;
  // The words for a shell, with secrets masked.
  std::string shell_text() const;

  // Edits. A switch is set to the empty value.
  void set(std::string_view name, std::string_view value);
  void drop(std::string_view name);
  // Moves the flags of the --config file onto the command line, which cannot otherwise take one away.
  void inline_config();
};

struct ParseOptions {
  bool leading_model = true;  // a first word that is no flag names the model, as for `sglang serve`
  // Where a launch file lies. Its --config file is looked for there too, and may be absent.
  std::optional<std::filesystem::path> launch_folder;
};

// Reads words as SGLang's argument parser does, and carries on past faults. The result points into
// `dialect`. Throws only past kMaxCommandWords.
Command parse_command(std::span<const Word> words, const Dialect& dialect, const ParseOptions& options = {});

}  // namespace krait::launch
