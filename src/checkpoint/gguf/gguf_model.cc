#include "checkpoint/gguf/gguf_model.h"

#include <fmt/ranges.h>

#include <numeric>
#include <ranges>

#include "base/error.h"

namespace krait {
namespace {

// The types that are not in kBlockTypes.
std::string other_type_name(uint32_t id) {
  static const std::map<uint32_t, std::string> names = {
      {0, "F32"},    {1, "F16"},    {9, "Q8_1"},   {15, "Q8_K"}, {19, "IQ1_S"}, {24, "I8"},
      {25, "I16"},   {26, "I32"},   {27, "I64"},   {28, "F64"},  {29, "IQ1_M"}, {30, "BF16"},
      {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"}};
  return names.contains(id) ? names.at(id) : fmt::format("number {}", id);
}

void set_type(uint32_t id, StoredTensor& tensor) {
  const auto elements =
      std::accumulate(tensor.shape.begin(), tensor.shape.end(), size_t{1}, std::multiplies());
  tensor.blocks = find_block_type(id);
  tensor.type_name = tensor.blocks != nullptr ? std::string(tensor.blocks->name) : other_type_name(id);
  if (tensor.blocks != nullptr) {
    if (tensor.shape.empty() || tensor.shape.back() % tensor.blocks->weights() != 0)
      tensor.refuse(
          fmt::format("has shape {}, whose rows are not whole blocks of {}", tensor.shape, tensor.type_name));
    tensor.bytes = tensor.blocks->bytes_of(elements);
  } else if (tensor.type_name == "F32" || tensor.type_name.ends_with("F16")) {
    tensor.bytes = elements * size_of(tensor.type());
  } else {
    tensor.refuse(fmt::format("has type {}; Krait reads F32, F16, BF16, {}", tensor.type_name,
                              fmt::join(kBlockTypes | std::views::transform(&BlockType::name), ", ")));
  }
}

}  // namespace

GgufModel::GgufModel(const GgufFile& first)
    : general(first.metadata("general.")),
      architecture(general.text("architecture")),
      keys(first.metadata(architecture + ".")),
      path_(first.file()->path()) {
  const std::vector<std::string> shards = gguf_shard_names(path_);
  const Config split = first.metadata("split.");
  if (const size_t count = split.count_or_zero("count", 0); count > 1 && count != shards.size())
    split.refuse("count",
                 fmt::format("is {0}, so the files must be named as in NAME-00001-of-{0:05}.gguf", count));
  add_tensors(first);
  for (const std::string& shard : shards | std::views::drop(1)) add_tensors(GgufFile(shard));
  if (split.has("tensors.count") && split.size("tensors.count") != std::ssize(tensors))
    split.refuse("tensors.count",
                 fmt::format("is {}, but the files hold {}", split.size("tensors.count"), tensors.size()));
  if (!keys.has("block_count"))
    general.refuse("architecture",
                   fmt::format("is {:.80?}, and the file holds no language model", architecture));
  draft_layers = keys.count_or_zero("nextn_predict_layers", 0, keys.count("block_count") - 1);
  layers = keys.count("block_count") - draft_layers;
}

void GgufModel::add_tensors(const GgufFile& shard) {
  const uint64_t size = shard.file()->size();
  const std::string path = shard.file()->path();
  std::map<uint64_t, const StoredTensor*> by_end;
  for (const auto& [name, shape, type, offset] : shard.tensors()) {
    StoredTensor tensor{
        .file = shard.file(), .name = name, .shape = shape, .offset = offset, .squeezed = true};
    set_type(type, tensor);
    std::erase(tensor.shape, 1);
    const uint64_t end = offset + tensor.bytes;
    if (end > size)
      throw Error("{} is cut short: it has {} bytes, and {:.200?} reaches to byte {}", path, size, name, end);
    if (const auto next = by_end.upper_bound(offset); next != by_end.end() && next->second->offset < end)
      throw Error("{} gives {:.200?} and {:.200?} the same bytes", path, next->second->name, name);
    const auto [entry, is_new] = tensors.try_emplace(name, std::move(tensor));
    if (!is_new) throw Error("{} holds a second tensor named {:.200?}", path, name);
    by_end[end] = &entry->second;
  }
}

const StoredTensor* GgufModel::find(int layer, std::string_view name) const {
  const auto entry = tensors.find(fmt::format("blk.{}.{}", layer, name));
  return entry == tensors.end() ? nullptr : &entry->second;
}

const StoredTensor* GgufModel::find_any(std::string_view name) const {
  for (int layer = 0; layer < layers + draft_layers; ++layer) {
    if (has(layer, name)) return find(layer, name);
  }
  const auto entry = tensors.find(name);
  return entry == tensors.end() ? nullptr : &entry->second;
}

int64_t GgufModel::rows_of(std::string_view name) const {
  const StoredTensor* tensor = find_any(name);
  if (tensor == nullptr) throw Error("{} lacks the tensor {}, which its metadata calls for", path_, name);
  return tensor->shape.empty() ? 1 : tensor->shape[0];
}

}  // namespace krait
