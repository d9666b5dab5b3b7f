#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/device.h"

namespace krait {

// The physical cores that this process may run on, within its container's quota.
int default_thread_count();

std::unique_ptr<Device> make_cpu_device(int threads);

// The instruction sets that this build has and this processor runs, best first.
std::vector<std::string> cpu_instruction_sets();

// Makes the whole process use one of them. Call it while there is no device.
void use_cpu_instruction_set(std::string_view name);

}  // namespace krait
