#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/stored_tensor.h"

// A checkpoint is a folder in Hugging Face's layout or a GGUF file. Both read as the first does.
namespace krait {

// `overrides` are those of Config::from_file().
Config read_config(const std::filesystem::path& checkpoint, std::string_view overrides = {});

// Whether every file of the weights is there. A hub download may have fetched only some.
bool has_weights(const std::filesystem::path& checkpoint);

// Reads the files' headers, and checks that no file is cut.
TensorIndex read_tensors(const std::filesystem::path& checkpoint);

}  // namespace krait
