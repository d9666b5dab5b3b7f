#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub/settings.h"

namespace krait {

struct HubFile {
  std::string name;
  std::string commit;
  std::string etag;  // its SHA-256, or for a small file its SHA-1 as a Git blob
  uint64_t size = 0;
};

struct HubListing {
  std::string commit;
  std::vector<std::string> names;  // of all files, unchecked
};

// Speaks HTTP to the hub about one repository. Once the hub has answered, a passing fault is retried.
class HubClient {
 public:
  // Takes bytes of a file and their offset in it.
  using Sink = std::function<void(uint64_t, std::string_view)>;

  // An `impatient` client gives the hub only a few seconds for its first answer.
  HubClient(HubSettings settings, std::string repository, bool impatient);

  // Nothing if the revision has no such file.
  std::optional<HubFile> look_up(const std::string& revision, const std::string& name);

  HubListing list(const std::string& revision);

  // Gives `sink` the file from `offset` on, or from its start if the server cannot resume.
  void download(const HubFile& file, uint64_t offset, const Sink& sink);

 private:
  struct Exchange;

  std::string url_of(const std::string& revision, const std::string& name) const;
  // A HEAD request, or with a sink in `exchange` a GET.
  void send(const std::string& url, Exchange& exchange);
  // Sends a request, and again from the start after a fault that may pass.
  Exchange ask(const std::string& url, const Sink* sink);
  [[noreturn]] void fail(const Exchange& exchange, const std::string& revision,
                         const std::string& name) const;

  HubSettings settings_;
  std::string repository_;
  bool impatient_;
  bool has_answered_ = false;
  std::shared_ptr<void> curl_;
};

}  // namespace krait
