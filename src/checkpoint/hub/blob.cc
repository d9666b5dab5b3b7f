#include "checkpoint/hub/blob.h"

#include <spdlog/spdlog.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/progress.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

// A mirror's ETag may be no hash, and then the size is all there is to check.
bool is_intact(const fs::path& path, const HubFile& expected) {
  const File file(path);
  if (file.size() != expected.size) return false;
  if (is_hex_digest(expected.etag, kSha256Digits)) return Digest().add(file).hex() == expected.etag;
  if (!is_hex_digest(expected.etag, kSha1Digits)) return true;
  return Digest(Digest::Kind::kSha1).add(fmt::format("blob {}{}", expected.size, '\0')).add(file).hex() ==
         expected.etag;
}

// True if it went on from earlier bytes.
bool fill(HubClient& client, const HubFile& file, const fs::path& partial) {
  const WritableFile out(partial);
  const uint64_t present = fs::file_size(partial);
  DownloadProgress progress(file.name, file.size, present);
  client.download(file, present, [&](uint64_t offset, std::string_view bytes) {
    if (offset + bytes.size() > file.size) {
      throw Error("the hub sends more than the {} bytes that it announced for {}", file.size, file.name);
    }
    out.write_at(offset, bytes);
    progress.update(offset + bytes.size());
  });
  out.sync();
  return present > 0;
}

}  // namespace

fs::path partial_blob(const fs::path& blob) { return fs::path(blob) += ".incomplete"; }

void download_blob(HubClient& client, const HubFile& file, const fs::path& blob, const fs::path& lock) {
  const WritableFile lock_file(lock);
  // Where the file system has no locks, the hash still catches a clash.
  if (!lock_file.lock(/*wait=*/false)) {
    spdlog::info("waiting for another process that is downloading {}", file.name);
    lock_file.lock(/*wait=*/true);
  }
  const fs::path partial = partial_blob(blob);
  while (!fs::exists(blob)) {
    const bool resumed = fill(client, file, partial);
    if (is_intact(partial, file)) return fs::rename(partial, blob);
    fs::remove(partial);
    if (!resumed)
      throw Error("{} arrived damaged: its size or hash is not what the hub announced", file.name);
  }
}

}  // namespace krait
