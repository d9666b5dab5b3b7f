#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "launch/launch.h"

namespace krait::launch {

// What the ENTRYPOINT and CMD of the last stage start.
std::vector<Launch> find_dockerfile_launches(std::string_view text, const std::filesystem::path& file);

}  // namespace krait::launch
