#include "checkpoint/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace krait {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

Json read_header(const File& file, uint64_t& data_offset) {
  const std::string name = file.path().string();
  uint64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw Error("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", name);
  }
  if (length > kMaxHeaderBytes) throw Error("{} is not a safetensors file", name);
  std::string text(length, '\0');
  file.read_at(sizeof length, std::as_writable_bytes(std::span(text)));
  data_offset = sizeof length + length;
  Json header = parse_json(text, "the header of " + name);
  if (!header.is_object()) throw Error("{} is not a safetensors file", name);
  return header;
}

bool is_well_formed(const Json& entry) {
  const auto has_sizes = [&](const char* key) {
    return entry.contains(key) && entry[key].is_array() &&
           std::ranges::all_of(entry[key], &Json::is_number_unsigned);
  };
  return has_sizes("shape") && has_sizes("data_offsets") && entry["data_offsets"].size() == 2 &&
         entry.contains("dtype") && entry["dtype"].is_string();
}

void add_file(const fs::path& path, TensorIndex& tensors) {
  const auto file = std::make_shared<const File>(path);
  uint64_t data_offset = 0;
  const Json header = read_header(*file, data_offset);
  const uint64_t data_bytes = file->size() - data_offset;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor{.file = file, .name = name};
    std::pair<uint64_t, uint64_t> range;
    if (!is_well_formed(entry))
      throw Error("{}: the header's entry for {:?} is malformed", path.string(), name);
    entry["dtype"].get_to(tensor.type_name);
    entry["shape"].get_to(tensor.shape);
    entry["data_offsets"].get_to(range);
    if (range.first > range.second || range.second > data_bytes) {
      throw Error("{} is cut short: it has {} bytes, and {:?} reaches to byte {}", path.string(),
                  file->size(), name, data_offset + range.second);
    }
    tensor.offset = data_offset + range.first;
    tensor.bytes = range.second - range.first;

    constexpr std::string_view kNested = "model.language_model.";
    const std::string key = name.starts_with(kNested) ? "model." + name.substr(kNested.size()) : name;
    if (const auto [earlier, added] = tensors.try_emplace(key, std::move(tensor)); !added) {
      throw Error("{:?} is in both {} and {}", name, earlier->second.file->path().string(), path.string());
    }
  }
}

// In the order that transformers looks: the single file, then the index of shards.
std::set<fs::path> shard_paths(const fs::path& folder) {
  if (const fs::path single = folder / "model.safetensors"; fs::exists(single)) return {single};
  const fs::path index_path = folder / "model.safetensors.index.json";
  if (!fs::exists(index_path)) return {};
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || !std::ranges::all_of(*map, &Json::is_string)) {
    throw Error("{} has no weight_map from tensors to file names", index_path.string());
  }
  std::set<fs::path> files;
  for (const Json& name : *map) files.insert(folder / name.get<std::string>());
  return files;
}

}  // namespace

bool has_safetensors(const fs::path& folder) {
  const std::set<fs::path> files = shard_paths(folder);
  return !files.empty() && std::ranges::all_of(files, [](const fs::path& file) { return fs::exists(file); });
}

TensorIndex read_safetensors(const fs::path& folder) {
  const std::set<fs::path> files = shard_paths(folder);
  if (files.empty()) {
    throw Error("{} has no weights: neither model.safetensors nor model.safetensors.index.json is there",
                folder.string());
  }
  TensorIndex tensors;
  for (const fs::path& path : files) add_file(path, tensors);
  return tensors;
}

}  // namespace krait
