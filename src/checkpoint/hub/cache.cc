#include "checkpoint/hub/cache.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "checkpoint/hub/blob.h"
#include "checkpoint/hub/names.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxRefBytes = 4096;

// Has `make(path)` create a file under another name and then moves it, so that no one sees half of it.
template <class Make>
void replace_file(const fs::path& path, const Make& make) {
  fs::create_directories(path.parent_path());
  const fs::path temporary = fs::path(path) += fmt::format(".{}.tmp", getpid());
  fs::remove(temporary);
  make(temporary);
  fs::rename(temporary, path);
}

void write_file(const fs::path& path, const std::string& text) {
  replace_file(path, [&](const fs::path& temporary) {
    if (!(std::ofstream(temporary) << text << std::flush)) throw Error("cannot write {}", path.string());
  });
}

}  // namespace

HubCache::HubCache(const fs::path& root, std::string repository) : repository_(std::move(repository)) {
  std::string name = "models--" + repository_;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::string HubCache::commit_of(const std::string& revision) const {
  if (is_hex_digest(revision, kSha1Digits)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return "";
  const std::string commit = read_text_file(ref, kMaxRefBytes).substr(0, kSha1Digits);
  return is_hex_digest(commit, kSha1Digits) ? commit : "";
}

void HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_file(folder_ / "refs" / revision, commit);
}

bool HubCache::is_absent(const std::string& commit, const std::string& name) const {
  return fs::exists(folder_ / ".no_exist" / commit / name);
}

void HubCache::mark_absent(const std::string& commit, const std::string& name) const {
  write_file(folder_ / ".no_exist" / commit / name, "");
}

uint64_t HubCache::missing_bytes(std::span<const HubFile> files) const {
  uint64_t missing = 0;
  for (const HubFile& file : files) {
    if (fs::exists(blob(file))) continue;
    std::error_code absent;
    const uint64_t present = fs::file_size(partial_blob(blob(file)), absent);
    missing += absent || present > file.size ? file.size : file.size - present;
  }
  return missing;
}

void HubCache::add(HubClient& client, std::span<const HubFile> files) const {
  if (files.empty()) return;
  fs::create_directories(folder_ / "blobs");
  fs::create_directories(locks_);

  const uint64_t needed = missing_bytes(files);
  if (const uint64_t free = fs::space(folder_).available; needed > free) {
    throw Error("{} needs {} more in {}, which has {} free: make room or set HF_HOME", repository_,
                format_bytes(needed), folder_.parent_path().string(), format_bytes(free));
  }
  if (needed > 0) spdlog::info("downloading {} of {}", format_bytes(needed), repository_);

  for (const HubFile& file : files) {
    download_blob(client, file, blob(file), locks_ / (file.etag + ".lock"));
    const fs::path link = snapshot(file.commit) / file.name;
    replace_file(link, [&](const fs::path& temporary) {
      fs::create_symlink(blob(file).lexically_relative(link.parent_path()), temporary);
    });
  }
}

}  // namespace krait
