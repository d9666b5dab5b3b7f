#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "launch/flags/flag.h"
#include "launch/flags/word.h"
#include "launch/yaml.h"

namespace krait::launch {

// A key of a YAML mapping as a flag and its values.
struct ConfigEntry {
  std::vector<Word> words;
  int line = 0;
};

// SGLang passes a null on as the text None. Krait leaves the flag unset.
std::vector<ConfigEntry> config_entries(const Yaml& mapping, const Dialect& dialect);
std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path, const Dialect& dialect);

bool has_yaml_suffix(const std::filesystem::path& path);

// Why `text`, the value of the flag `name`, is not JSON. Empty if it is.
std::string json_complaint(std::string_view text, std::string_view name);

}  // namespace krait::launch
