#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace krait {

// An open file that many threads may read at once. Failures throw an Error that names it.
class File {
 public:
  explicit File(std::filesystem::path path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  void read_at(uint64_t offset, std::span<std::byte> out) const;

  // All that is left to read, also of a pipe. More than `max_bytes` is refused.
  std::string read_all(size_t max_bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// A file that is made if it is not there. Failures throw an Error that names it.
class WritableFile {
 public:
  enum class Access : uint8_t { kOrdinary, kNewAndPrivate };

  explicit WritableFile(std::filesystem::path path, Access access = Access::kOrdinary);
  ~WritableFile();
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  void write_at(uint64_t offset, std::string_view bytes) const;
  void sync() const;

  // Until the file closes. Returns false if another process has the lock and it is not to wait. Where the
  // file system has no locks, it always succeeds.
  bool lock(bool wait) const;

 private:
  void check(bool ok) const;

  std::filesystem::path path_;
  int descriptor_;
};

// A text file's bytes, less a UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes);

}  // namespace krait
