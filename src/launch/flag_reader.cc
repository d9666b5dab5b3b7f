#include "launch/flag_reader.h"

#include <fmt/format.h>

namespace krait::launch {

// An empty value is mostly a variable that was not set. As --api-key it would leave the server open.
std::optional<std::string> FlagReader::text(std::string_view name) const {
  std::optional<std::string> value = command_.text_of(name);
  if (value != "") return value;
  refuse("invalid-value", name, "its value is empty");
  return std::nullopt;
}

std::optional<int64_t> FlagReader::integer(std::string_view name, int64_t least, int64_t most) const {
  const std::optional<std::string> written = text(name);
  const std::optional<int64_t> value = written ? parse_integer(*written, ValueType::kSize) : std::nullopt;
  if (!value || (*value >= least && *value <= most)) return value;
  refuse("invalid-value", name, fmt::format("it must be from {} to {}", least, most));
  return std::nullopt;
}

std::optional<double> FlagReader::number(std::string_view name, double most) const {
  const std::optional<std::string> written = text(name);
  const std::optional<double> value = written ? parse_float(*written) : std::nullopt;
  if (!written || (value > 0 && value <= most)) return value;
  refuse("invalid-value", name, fmt::format("it must be above 0 and at most {}", most));
  return std::nullopt;
}

void FlagReader::refuse(std::string id, std::string_view name, std::string_view reason,
                        std::string instead) const {
  const Argument& argument = *command_.find(name);
  const std::string place = argument.origin.empty() ? "" : argument.origin + ": ";
  std::string message = fmt::format("{}{} is refused: {}", place, argument.shown(), reason);
  review_.refusals.push_back({{std::move(id), std::move(message), {std::string(name)}}, std::move(instead)});
}

void FlagReader::differs(std::string_view name, std::string_view note) const {
  review_.notices.push_back(
      {"differs", fmt::format("{}: {}", command_.find(name)->shown(), note), {std::string(name)}});
}

}  // namespace krait::launch
