#pragma once

#include <filesystem>
#include <string>

namespace krait {

// What the environment says, read as huggingface_hub reads it.
struct HubSettings {
  static HubSettings from_environment();

  std::filesystem::path cache;
  std::string endpoint;  // with no slash at the end
  std::string token;     // may be empty
  std::string ca_file;   // empty for libcurl's own choice
  std::string ca_folder;
  bool offline = false;
  long stall_seconds = 0;  // a request fails after so long without a byte
};

}  // namespace krait
