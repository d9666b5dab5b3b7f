#pragma once

#include "launch/flag_reader.h"

// The flags that SGLang ties to each other and to the GPU. Here each is read by itself.
namespace krait::launch {

void read_state_format(const FlagReader& flags);
void read_prefix_cache(const FlagReader& flags);
void read_speculation(const FlagReader& flags);

}  // namespace krait::launch
