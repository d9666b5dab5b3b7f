#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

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

// A text file's bytes, less a UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes);

}  // namespace krait
