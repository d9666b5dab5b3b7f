#include "checkpoint/hub/settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/file.h"
#include "checkpoint/hub/names.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

constexpr long kMinStallSeconds = 30;
constexpr long kMaxStallSeconds = 3600;
constexpr size_t kMaxTokenBytes = size_t{1} << 16;

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  std::string path = variable(names, fallback);
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, variable({"HOME"}, "."));
  return path;
}

bool is_true(std::string_view text) {
  const std::string value = lower_case(text);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string read_token(const fs::path& file) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (std::error_code error; token.empty() && fs::exists(file, error))
    token = read_text_file(file, kMaxTokenBytes);
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home =
      path_variable({"HF_HOME"}, fs::path(variable({"XDG_CACHE_HOME"}, "~/.cache")) / "huggingface");
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  const long timeout = std::strtol(variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  return {.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .endpoint = endpoint,
          .token = read_token(path_variable({"HF_TOKEN_PATH"}, home / "token")),
          .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
          .ca_folder = variable({"SSL_CERT_DIR"}),
          .offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})),
          .stall_seconds = std::clamp(timeout, kMinStallSeconds, kMaxStallSeconds)};
}

}  // namespace krait
