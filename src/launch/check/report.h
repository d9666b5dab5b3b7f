#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "launch/finding.h"
#include "launch/flags/suggest.h"

namespace krait::launch {

using ResolvedValue = std::variant<std::monostate, bool, int64_t, double, std::string>;

// What one engine does with a launch on one target.
struct Verdict {
  std::string engine;  // "SGLang 1.0.1"
  std::string target;
  std::vector<Finding> errors;         // in the engine's order
  std::vector<Finding> load_failures;  // accepted at first, and refused once the model loads
  std::vector<Finding> warnings;
  std::vector<Finding> changes;  // values that the engine sets without being asked
  std::vector<Finding> not_checked;
  std::vector<std::pair<std::string, ResolvedValue>> resolved;  // by flag

  bool needs_fix() const { return !errors.empty() || !load_failures.empty(); }
};

struct Fix {
  std::vector<std::string> arguments;
  std::string command;  // to paste, with secrets masked
  std::vector<Edit> edits;
  std::vector<std::string> packages;
  std::vector<std::string> warnings;   // about the fixed command
  std::vector<std::string> elsewhere;  // hardware or builds that keep what an edit gives up
};

struct Report {
  std::string file;
  int line = 0;
  std::vector<std::string> arguments;
  std::vector<std::string> sources;  // of the target, the CUDA version and the model's config
  std::vector<std::string> notes;
  std::vector<Verdict> verdicts;
  std::optional<Fix> fix;  // if one is needed and there is one

  bool ok() const;
  bool needs_fix() const;
};

std::string format_text(const Report& report);
std::string format_json(std::span<const Report> reports);

}  // namespace krait::launch
