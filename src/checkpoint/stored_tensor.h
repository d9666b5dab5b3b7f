#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/block_types.h"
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

  // The rest is for GGUF, whose converter changes tensors.
  const BlockType* blocks = nullptr;
  bool squeezed = false;           // the shape has lost its dimensions of 1
  std::vector<int32_t> row_order;  // if given, row r is the file's row_order[r]
  std::vector<int32_t>
      column_order;  // if given, the file's column c is column column_order[c]; read() leaves that
  float (*restore)(float) = nullptr;  // for to_floats()

  // Throws for a type other than F32, F16 and BF16.
  DType type() const;
  void read(uint64_t first_byte, std::span<std::byte> out) const;
  std::vector<float> to_floats() const;
  // The first `most` 32-bit words, with zeros past the last byte.
  std::vector<uint32_t> to_words(size_t most = SIZE_MAX) const;
  bool equals(const StoredTensor& other) const;

  void check_shape(const TensorShape& wanted) const;
  // Throws unless it has this shape, and the bytes for it.
  void check(const TensorShape& wanted, size_t element_bytes) const;
  // Throws "FILE: NAME complaint".
  [[noreturn]] void refuse(std::string_view complaint) const;
};

// By the names that transformers uses. The text model of a multimodal checkpoint is named as if it stood
// alone: "model.", not "model.language_model.".
using TensorIndex = std::map<std::string, StoredTensor, std::less<>>;

}  // namespace krait
