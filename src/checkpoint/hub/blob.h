#pragma once

#include <filesystem>

#include "checkpoint/hub/client.h"

namespace krait {

// Where the bytes of `blob` gather until they are whole and checked.
std::filesystem::path partial_blob(const std::filesystem::path& blob);

// Downloads `file` to `blob`, going on from a cut download, and checks its size and hash. Holds the lock
// file meanwhile, and does nothing if another process made the blob first.
void download_blob(HubClient& client, const HubFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock);

}  // namespace krait
