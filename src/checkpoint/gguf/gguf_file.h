#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "checkpoint/config.h"

namespace krait {

// A checkpoint is a folder in Hugging Face's layout, or else a GGUF file.
inline bool is_gguf(const std::filesystem::path& checkpoint) {
  return std::filesystem::is_regular_file(checkpoint);
}

// The names of all files of a model that is split as in NAME-00002-of-00003.gguf, in order, or else `name`.
std::vector<std::string> gguf_shard_names(const std::string& name);

// The header of one GGUF file, version 2 or 3. A fault in it throws an Error that names the file.
class GgufFile {
 public:
  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;  // with the columns last, which is the reverse of the file's order
    uint32_t type = 0;
    uint64_t offset = 0;  // from the start of the file
  };

  // Of a split model the first file, which has the metadata.
  static GgufFile first_shard(const std::filesystem::path& any_shard);
  explicit GgufFile(const std::filesystem::path& path);

  const std::shared_ptr<const File>& file() const { return file_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }

  // The values whose keys start with `prefix`, by the rest of their keys. The tokenizer's lists are left out.
  Config metadata(std::string_view prefix = {}) const;

  // The lists under "tokenizer.ggml.", by the rest of their keys. One that is absent is empty.
  std::vector<std::string_view> token_texts(std::string_view key) const;  // they last as long as this object
  std::vector<double> token_numbers(std::string_view key) const;

 private:
  class Cursor;
  struct List {
    uint32_t type = 0;
    uint64_t count = 0;
    size_t offset = 0;  // into the header
  };

  void read_metadata(Cursor& cursor, uint64_t count);
  void read_tensors(Cursor& cursor, uint64_t count);
  List find_list(std::string_view key, bool of_texts) const;

  std::shared_ptr<const File> file_;
  std::shared_ptr<std::string> header_;
  std::shared_ptr<Json> values_;
  std::map<std::string, List, std::less<>> token_lists_;
  std::vector<Tensor> tensors_;
};

}  // namespace krait
