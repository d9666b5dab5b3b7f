#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "launch/launch.h"

namespace krait::launch {

// The containers that start a server, and the mappings whose keys are its flags.
std::vector<Launch> find_yaml_launches(std::string_view text, const std::filesystem::path& file);

}  // namespace krait::launch
