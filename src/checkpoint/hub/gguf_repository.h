#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/hub.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"

namespace krait {

// The GGUF model that a tag picks from a revision of a repository, on its way from the hub to the cache.
class GgufRepository {
 public:
  GgufRepository(std::string name, std::string tag, HubOptions options, HubCache cache);

  // The model's first shard.
  std::filesystem::path checkpoint() const { return cache_.snapshot(commit_) / model_; }

  // The first file that the cache lacks, or nothing.
  std::string missing_file() const;

  void update(HubClient& client);

 private:
  bool has(const std::string& name) const { return std::filesystem::exists(cache_.snapshot(commit_) / name); }

  std::string name_;
  std::string tag_;
  HubOptions options_;
  HubCache cache_;
  std::string commit_;
  std::string model_;  // empty while the tag's file is not known
};

}  // namespace krait
