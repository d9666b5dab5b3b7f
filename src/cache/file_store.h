#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace krait {

inline constexpr int kCacheFileVersion = 1;

struct DiskStats {
  int64_t bytes = 0;
  int64_t unwritten_bytes = 0;  // that wait for the writer
  int64_t files_written = 0;
  int64_t files_read = 0;
  int64_t failures = 0;  // files that could not be written, or were not sound when read
};

// Named byte strings in a folder, within a size limit; the least recently used go first. A file is whole or
// absent, private to the user and checked when read. Failures are logged and never thrown, except by the
// constructor.
//
// A file is the line "krait-cache VERSION NAME SHA256" and then the bytes of which that is the hash.
class FileStore {
 public:
  FileStore(std::filesystem::path folder, int64_t max_bytes);
  // Finishes the writes in hand.
  ~FileStore();

  // Of the complete files whose names start so.
  size_t count(std::string_view start) const;
  bool has(std::string_view start) const;

  // Whether so many files, with so many bytes in all, are within the limit.
  bool can_hold(size_t files, size_t bytes) const;

  // Marks a file as used, and tells whether it is there or on its way.
  bool touch(const std::string& name);

  // Writes happen on another thread. When it is far behind, it is better to store nothing.
  bool is_behind() const;
  bool is_failing() const;  // the last write did
  // The store must be able to hold the file.
  void put(std::string name, std::vector<std::byte> bytes);

  // Nothing, unless the file is sound and has so many bytes.
  std::optional<std::vector<std::byte>> get(const std::string& name, size_t size);

  void remove_all(std::string_view start);

  DiskStats stats() const;

 private:
  using Time = std::filesystem::file_time_type;
  using Uses = std::multimap<Time, std::string_view>;  // names, by their last use
  struct Entry {
    int64_t bytes = 0;
    Uses::iterator last_use;
  };
  struct Write {
    std::string name;
    std::vector<std::byte> bytes;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  std::filesystem::path path_of(std::string_view name) const;
  void write_all();
  void write(const Write& file) const;
  // With the lock held.
  void add(std::string name, int64_t bytes, Time last_use);
  void make_room(int64_t bytes);
  void remove(Entries::iterator entry);

  std::filesystem::path folder_;
  int64_t max_bytes_;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  Entries entries_;
  Uses uses_;
  std::deque<Write> writes_;  // the first may be in progress
  DiskStats stats_;
  bool is_failing_ = false;
  bool stopping_ = false;

  std::thread writer_;
};

}  // namespace krait
