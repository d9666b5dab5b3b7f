#include "cache/file_store.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".krait-cache";
constexpr std::string_view kPartialExtension = ".krait-partial";
constexpr int64_t kMaxUnwrittenBytes = 256 << 20;
constexpr size_t kMaxHeaderBytes = 256;

std::string header_of(std::string_view name, std::span<const std::byte> bytes) {
  return fmt::format("krait-cache {} {} {}\n", kCacheFileVersion, name, Digest().add(bytes).hex());
}

int64_t file_size_of(std::string_view name, size_t bytes) {
  return static_cast<int64_t>(header_of(name, {}).size() + bytes);
}

void make_private_folder(const fs::path& path) {
  if (fs::create_directories(path)) fs::permissions(path, fs::perms::owner_all);
}

// Anyone can compute a checksum, so another user's file proves nothing.
bool is_own_file(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid();
}

std::vector<std::byte> read_checked(const fs::path& path, const std::string& name, size_t size) {
  if (!is_own_file(path)) throw Error("{} is gone, or is not a plain file of this user", path.string());
  const File file(path);
  if (const int64_t wanted = file_size_of(name, size); std::cmp_not_equal(file.size(), wanted))
    throw Error("{} has {} bytes and not {}", path.string(), file.size(), wanted);
  std::string header = header_of(name, {});
  std::vector<std::byte> bytes(size);
  file.read_at(0, std::as_writable_bytes(std::span(header)));
  file.read_at(header.size(), bytes);
  if (header != header_of(name, bytes))
    throw Error("{} is corrupt, or has another file's contents", path.string());
  return bytes;
}

}  // namespace

FileStore::FileStore(fs::path folder, int64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {
  try {
    make_private_folder(folder_);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
      const fs::path& path = entry.path();
      if (!is_own_file(path)) continue;
      if (path.extension() == kPartialExtension) fs::remove(path);
      if (path.extension() == kExtension)
        add(path.stem(), static_cast<int64_t>(entry.file_size()), entry.last_write_time());
    }
  } catch (const fs::filesystem_error& error) {
    throw Error("cannot use {} for the disk cache: {}", folder_.string(), error.code().message());
  }
  if (access(folder_.c_str(), W_OK) != 0)
    throw Error("cannot use {} for the disk cache: it is not writable", folder_.string());
  make_room(0);
  writer_ = std::thread(&FileStore::write_all, this);
}

FileStore::~FileStore() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

size_t FileStore::count(std::string_view start) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(entries_, [&](const auto& entry) { return entry.first.starts_with(start); });
}

bool FileStore::has(std::string_view start) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.lower_bound(start);
  return entry != entries_.end() && entry->first.starts_with(start);
}

bool FileStore::can_hold(size_t files, size_t bytes) const {
  return std::cmp_less_equal(files * kMaxHeaderBytes + bytes, max_bytes_);
}

bool FileStore::touch(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return std::ranges::count(writes_, name, &Write::name) > 0;
  std::error_code failure;
  const Time now = Time::clock::now();
  uses_.erase(std::exchange(entry->second.last_use, uses_.emplace(now, entry->first)));
  fs::last_write_time(path_of(name), now, failure);
  if (failure) remove(entry);
  return !failure;
}

bool FileStore::is_behind() const {
  const std::scoped_lock lock(mutex_);
  return stats_.unwritten_bytes > kMaxUnwrittenBytes;
}

bool FileStore::is_failing() const {
  const std::scoped_lock lock(mutex_);
  return is_failing_;
}

void FileStore::put(std::string name, std::vector<std::byte> bytes) {
  const std::scoped_lock lock(mutex_);
  stats_.unwritten_bytes += std::ssize(bytes);
  writes_.push_back({std::move(name), std::move(bytes)});
  changed_.notify_all();
}

std::optional<std::vector<std::byte>> FileStore::get(const std::string& name, size_t size) {
  try {
    std::vector<std::byte> bytes = read_checked(path_of(name), name, size);
    const std::scoped_lock lock(mutex_);
    ++stats_.files_read;
    return bytes;
  } catch (const Error& error) {
    spdlog::warn("disk cache miss: {}", error.what());
    const std::scoped_lock lock(mutex_);
    ++stats_.failures;
    if (const auto entry = entries_.find(name); entry != entries_.end()) remove(entry);
    return std::nullopt;
  }
}

void FileStore::remove_all(std::string_view start) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return writes_.empty(); });
  for (auto entry = entries_.lower_bound(start); entry != entries_.end() && entry->first.starts_with(start);)
    remove(entry++);
}

DiskStats FileStore::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

fs::path FileStore::path_of(std::string_view name) const { return (folder_ / name) += kExtension; }

void FileStore::write_all() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !writes_.empty(); });
    if (writes_.empty()) return;
    const Write& file = writes_.front();
    const int64_t bytes = file_size_of(file.name, file.bytes.size());
    std::string failure;
    make_room(bytes);
    lock.unlock();
    try {
      write(file);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    if (failure.empty()) {
      add(file.name, bytes, Time::clock::now());
    } else if (!is_failing_) {
      spdlog::warn("the disk cache stores nothing for now: {}", failure);
    }
    is_failing_ = !failure.empty();
    ++(is_failing_ ? stats_.failures : stats_.files_written);
    stats_.unwritten_bytes -= std::ssize(file.bytes);
    writes_.pop_front();
    changed_.notify_all();
  }
}

void FileStore::write(const Write& file) const {
  make_private_folder(folder_);  // it may have been cleaned away
  const fs::path partial = folder_ / fmt::format("{}-{}{}", file.name, getpid(), kPartialExtension);
  try {
    const WritableFile out(partial, WritableFile::Access::kNewAndPrivate);
    const std::string header = header_of(file.name, file.bytes);
    out.write_at(0, header);
    out.write_at(header.size(), {reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()});
    out.sync();
    fs::rename(partial, path_of(file.name));
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

void FileStore::add(std::string name, int64_t bytes, Time last_use) {
  const auto [entry, is_new] = entries_.try_emplace(std::move(name));
  if (!is_new) return;
  entry->second = {bytes, uses_.emplace(last_use, entry->first)};
  stats_.bytes += bytes;
}

void FileStore::make_room(int64_t bytes) {
  while (!uses_.empty() && stats_.bytes + bytes > max_bytes_) remove(entries_.find(uses_.begin()->second));
}

void FileStore::remove(Entries::iterator entry) {
  std::error_code ignored;
  fs::remove(path_of(entry->first), ignored);
  stats_.bytes -= entry->second.bytes;
  uses_.erase(entry->second.last_use);
  entries_.erase(entry);
}

}  // namespace krait
