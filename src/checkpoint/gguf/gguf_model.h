#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "checkpoint/gguf/gguf_file.h"
#include "checkpoint/stored_tensor.h"

namespace krait {

// The metadata and the tensors of a GGUF model, from all its files, in GGUF's own terms.
class GgufModel {
 public:
  // Throws if a file is missing or cut, or a tensor has a type that Krait does not read.
  explicit GgufModel(const std::filesystem::path& any_shard) : GgufModel(GgufFile::first_shard(any_shard)) {}

  // Null if there is none. `name` is less the "blk.N." in front.
  const StoredTensor* find(int layer, std::string_view name) const;
  bool has(int layer, std::string_view name) const { return find(layer, name) != nullptr; }
  // That of the first layer that has one, or else one outside the layers.
  const StoredTensor* find_any(std::string_view name) const;
  // The first dimension of that, which must be there.
  int64_t rows_of(std::string_view name) const;

  Config general;
  std::string architecture;
  Config keys;     // the architecture's own
  int layers = 0;  // less those for multi-token prediction, which follow
  int draft_layers = 0;
  TensorIndex tensors;

 private:
  explicit GgufModel(const GgufFile& first);
  void add_tensors(const GgufFile& shard);

  std::string path_;
};

}  // namespace krait
