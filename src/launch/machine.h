#pragma once

#include <optional>
#include <string>

#include "launch/target.h"

namespace krait::launch {

// This machine's first GPU, or else its CPU.
Target this_machine();

struct CudaBuild {
  MajorMinor version;
  std::string source;
};

// The CUDA version of the PyTorch that Python would import here, read from its files.
std::optional<CudaBuild> installed_torch_cuda();

}  // namespace krait::launch
