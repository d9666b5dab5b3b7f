#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace krait {
namespace {

[[noreturn]] void throw_unreadable(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error("cannot read {}: {}", path.string(), cause);
}

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw_unreadable(path_);
}

File::~File() { close(descriptor_); }

uint64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_unreadable(path_);
  return status.st_size;
}

void File::read_at(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0) throw_unreadable(path_);
    if (count == 0) throw Error("{} is cut short: it ends at byte {}", path_.string(), size());
    out = out.subspan(count);
    offset += count;
  }
}

std::string File::read_all(size_t max_bytes) const {
  std::string text;
  std::array<char, size_t{1} << 16> block;
  for (size_t known_size = size(); known_size <= max_bytes; known_size = text.size()) {
    text.reserve(known_size);
    const ssize_t count = read(descriptor_, block.data(), block.size());
    if (count < 0) throw_unreadable(path_);
    if (count == 0) return text;
    text.append(block.data(), count);
  }
  throw Error("{} is larger than the limit of {} bytes", path_.string(), max_bytes);
}

WritableFile::WritableFile(std::filesystem::path path, Access access)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(),
                       O_WRONLY | O_CREAT | O_CLOEXEC | (access == Access::kOrdinary ? 0 : O_EXCL),
                       access == Access::kOrdinary ? 0666 : 0600)) {
  check(descriptor_ >= 0);
}

WritableFile::~WritableFile() { close(descriptor_); }

void WritableFile::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    check(count > 0);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void WritableFile::sync() const { check(fsync(descriptor_) == 0); }

bool WritableFile::lock(bool wait) const {
  return flock(descriptor_, LOCK_EX | (wait ? 0 : LOCK_NB)) == 0 || errno != EWOULDBLOCK;
}

void WritableFile::check(bool ok) const {
  if (ok) return;
  const std::string cause = std::generic_category().message(errno);
  throw Error("cannot write {}: {}", path_.string(), cause);
}

std::string read_text_file(const std::filesystem::path& path, size_t max_bytes) {
  std::string text = File(path).read_all(max_bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace krait
