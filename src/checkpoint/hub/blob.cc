#include "checkpoint/hub/blob.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/progress.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

class WritableFile {
 public:
  explicit WritableFile(fs::path path)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
    check(descriptor_ >= 0);
  }
  ~WritableFile() { close(descriptor_); }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  void write_at(uint64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      check(count > 0);
      bytes.remove_prefix(count);
      offset += count;
    }
  }

  void sync() const { check(fsync(descriptor_) == 0); }

  // Until the file closes. Where the file system has no locks, the hash still catches a clash.
  void lock(std::string_view what) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    spdlog::info("waiting for another process that is downloading {}", what);
    flock(descriptor_, LOCK_EX);
  }

 private:
  void check(bool ok) const {
    if (ok) return;
    const std::string cause = std::generic_category().message(errno);
    throw Error("cannot write {}: {}", path_.string(), cause);
  }

  fs::path path_;
  int descriptor_;
};

std::string hex_digest(const EVP_MD* kind, std::string_view prefix, const File& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), kind);
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::vector<std::byte> block(size_t{1} << 20);
  for (uint64_t offset = 0, size = file.size(); offset < size; offset += block.size()) {
    block.resize(std::min<uint64_t>(block.size(), size - offset));
    file.read_at(offset, block);
    EVP_DigestUpdate(context.get(), block.data(), block.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex;
}

// A mirror's ETag may be no hash, and then the size is all there is to check.
bool is_intact(const fs::path& path, const HubFile& expected) {
  const File file(path);
  if (file.size() != expected.size) return false;
  if (is_hex_digest(expected.etag, kSha256Digits)) return hex_digest(EVP_sha256(), "", file) == expected.etag;
  if (!is_hex_digest(expected.etag, kSha1Digits)) return true;
  return hex_digest(EVP_sha1(), fmt::format("blob {}{}", expected.size, '\0'), file) == expected.etag;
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
  lock_file.lock(file.name);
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
