#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace krait {

// What this process may use of the machine, within its container. `root` holds proc/ and sys/.

// Bytes that can still be committed without swapping or reaching a limit.
uint64_t available_memory(const std::filesystem::path& root = "/");

// The cores that this process may run on. Hardware threads of one core count once.
int physical_cores(const std::filesystem::path& root = "/");

// Processors' worth of time, where a control group sets a limit.
std::optional<double> processor_quota(const std::filesystem::path& root = "/");

// Whether an NVIDIA GPU is on the PCI bus or has a device file, with or without a driver that works.
bool has_nvidia_gpu(const std::filesystem::path& root = "/");

uint64_t peak_resident_memory();

}  // namespace krait
