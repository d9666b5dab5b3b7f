#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "cache/file_store.h"
#include "cache/prefix.h"
#include "cache/sequence_memory.h"

namespace krait {

struct DiskOptions {
  std::filesystem::path folder;
  int64_t max_bytes = 0;
  std::string identity;  // of the weights, and of all else that decides what a page or slot holds
};

// Prefixes in files, so that they outlast the process. A file's name is the hash of the identity, the salt
// and all tokens up to its end, so it is found only by what it is right for.
//
// A block file has the pages of kBlockTokens positions, and all that go on from there share it. An end file
// has the pages after the last block, and then the slot.
class DiskTier {
 public:
  static constexpr int kBlockTokens = 8 * kPageTokens;

  DiskTier(const MemoryShape& shape, SequenceMemory& memory, const DiskOptions& options);

  // Stores the prefix's blocks, and `with_end` what else it takes to resume after it.
  void store(const Prefix& prefix, bool with_end, int slot, std::span<const int32_t> pages);

  // The slot and the pages hold `held` tokens of the prefix, and the pages from there on are not shared.
  // Makes them hold as many as it can, and returns that number.
  int load(const Prefix& prefix, int held, int slot, std::span<const int32_t> pages);

  void flush() { files_.remove_all(model_tag_); }
  DiskStats stats() const { return files_.stats(); }

 private:
  struct Piece {
    std::string name;
    int first_page = 0;
    int end_page = 0;
    bool has_slot = false;
    int length = 0;  // of the prefix that ends with it
  };
  class Namer;

  size_t size_of(const Piece& piece) const;
  size_t count_fitting(std::span<const Piece> pieces) const;
  std::string name_start(std::string_view kind, int length) const;
  bool read(const Piece& piece, int first_page, int slot, std::span<const int32_t> pages);

  MemoryShape shape_;
  SequenceMemory& memory_;
  std::string identity_;
  std::string model_tag_;  // what its files' names start with
  FileStore files_;
  bool has_told_of_size_ = false;
};

}  // namespace krait
