#pragma once

#include <filesystem>

#include "checkpoint/stored_tensor.h"

namespace krait {

// Whether every shard is there.
bool has_safetensors(const std::filesystem::path& folder);

// Reads the headers of a folder's safetensors, one file or shards, and checks that none is cut.
TensorIndex read_safetensors(const std::filesystem::path& folder);

}  // namespace krait
