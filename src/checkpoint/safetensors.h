#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"

namespace krait {

using TensorShape = std::vector<int64_t>;

// A tensor in a file. Reading copies, so the file's pages never count as this process's memory.
struct StoredTensor {
  std::shared_ptr<const File> file;
  std::string name;       // as the file spells it
  std::string type_name;  // likewise
  TensorShape shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;

  // Throws for a type other than F32, F16 and BF16.
  DType type() const;
  void read(uint64_t first_byte, std::span<std::byte> out) const { file->read_at(offset + first_byte, out); }
  std::vector<float> to_floats() const;
  // The first `most` 32-bit words, with zeros past the last byte.
  std::vector<uint32_t> to_words(size_t most = SIZE_MAX) const;
  bool equals(const StoredTensor& other) const;

  // Throws unless it has this shape, and the bytes for it.
  void check(const TensorShape& wanted, size_t element_bytes) const;
  // Throws "FILE: NAME complaint".
  [[noreturn]] void refuse(std::string_view complaint) const;
};

// By name. The text model of a multimodal checkpoint is named as if it stood alone: "model.", not
// "model.language_model.".
using TensorIndex = std::map<std::string, StoredTensor, std::less<>>;

// Whether every file of the weights is there. A hub download may have fetched only some.
bool has_safetensors(const std::filesystem::path& folder);

// Reads the headers of a folder's safetensors, one file or shards, and checks that none is cut.
TensorIndex read_safetensors(const std::filesystem::path& folder);

}  // namespace krait
