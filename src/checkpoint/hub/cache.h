#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "checkpoint/hub/client.h"

namespace krait {

// One repository in huggingface_hub's cache. Under models--OWNER--NAME/:
//   blobs/ETAG              a file's bytes
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   empty: the commit has no such file
//   refs/REVISION           the commit of a branch or tag
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, std::string repository);

  // Empty if the cache does not know the revision.
  std::string commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  bool is_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  // How much `add` would download.
  uint64_t missing_bytes(std::span<const HubFile> files) const;

  // Puts the files in their snapshot, and downloads those whose blobs are missing.
  void add(HubClient& client, std::span<const HubFile> files) const;

 private:
  std::filesystem::path blob(const HubFile& file) const { return folder_ / "blobs" / file.etag; }

  std::string repository_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace krait
